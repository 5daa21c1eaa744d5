"""Interleaved runs, and their medians as Markdown and as JSON."""
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any

Measure = Callable[[], float]


@dataclasses.dataclass
class Comparison:
    """A subject against the best of its baselines, or by itself if it has none."""
    name: str
    unit: str
    subject: Measure
    baselines: dict[str, Measure] = dataclasses.field(default_factory=dict)
    at_least: float = 0
    at_most: float = math.inf
    others: dict[str, Measure] = dataclasses.field(default_factory=dict)  # shown, and no part of the ratio


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def summary(values: list[float]) -> str:
    return f"{figure(statistics.median(values))} ({figure(min(values))}-{figure(max(values))})"


def interleaved(measures: dict[str, Measure], rounds: int) -> dict[str, list[float]]:
    runs: dict[str, list[float]] = {name: [] for name in measures}
    for index in range(rounds):
        for name in list(measures)[::-1 if index % 2 else 1]:
            runs[name].append(measures[name]())
    return runs


def report(title: str, comparisons: list[Comparison], rounds: int) -> list[dict[str, Any]]:
    print(f"\n## {title}\n\n| work | unit | Tagwire | beside | ratio | target |\n|---|---|---|---|---|---|")
    results = []
    for each in comparisons:
        baselines = interleaved({"": each.subject, **each.baselines, **each.others}, rounds)
        subject = baselines.pop("")
        choose = min if each.unit in ("µs", "ns") else max
        best = choose((baselines[name] for name in each.baselines), key=statistics.median, default=[1.0] * rounds)
        # A machine's speed can change between rounds by more than the contenders differ.
        ratios = [own / other for own, other in zip(subject, best)]
        value = statistics.median(ratios)
        met = each.at_least <= value <= each.at_most
        target = ", ".join([f"≥ {each.at_least}"] * (each.at_least > 0)
                           + [f"≤ {each.at_most}"] * (each.at_most < math.inf))
        beside = "<br>".join(f"{name}: {summary(runs)}" for name, runs in baselines.items())
        print(f"| {each.name} | {each.unit} | {summary(subject)} | {beside} | {summary(ratios) * bool(baselines)} "
              f"| {target}{'' if met else ' **missed**'} |", flush=True)
        results.append({"name": each.name, "unit": each.unit, "runs": subject, "baselines": baselines,
                        "value": value, "target": target, "met": met})
    return results


def report_gains(title: str, ours: list[Comparison], theirs: list[Comparison], rounds: int) -> list[dict[str, Any]]:
    """The same subjects from two builds. A gain above 1 is for the better, whatever the unit."""
    print(f"\n## {title}\n\n| work | unit | this tree | the other | gain |\n|---|---|---|---|---|")
    results = []
    for own, other in zip(ours, theirs):
        runs = interleaved({"own": own.subject, "other": other.subject}, rounds)
        over, under = (runs["own"], runs["other"])[::1 if own.unit.endswith("/s") else -1]
        gains = [top / bottom for top, bottom in zip(over, under)]
        print(f"| {own.name} | {own.unit} | {summary(runs['own'])} | {summary(runs['other'])} | {summary(gains)} |",
              flush=True)
        results.append({"name": own.name, "unit": own.unit, "runs": runs["own"], "baselines": {"other": runs["other"]},
                        "value": statistics.median(gains), "target": "", "met": True})
    return results

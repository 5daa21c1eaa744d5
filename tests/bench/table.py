"""Ratios of medians of interleaved runs, printed as a Markdown table."""
import dataclasses
import statistics
from collections.abc import Callable

Measure = Callable[[], float]


@dataclasses.dataclass
class Comparison:
    name: str
    unit: str
    subject: Measure
    baseline: Measure
    at_least: float = 0
    at_most: float = float("inf")


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def report(comparisons: list[Comparison], rounds: int) -> bool:
    """Whether every target was met."""
    met = True
    print("| comparison | median (range) | baseline | ratio | target |\n|---|---|---|---|---|")
    for each in comparisons:
        pairs = [(each.subject(), each.baseline()) for _ in range(rounds)]
        subject, baseline = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        ratio = statistics.median(subject) / statistics.median(baseline)
        target = f"at least {each.at_least}" if each.at_least else "none"
        if each.at_most != float("inf"):
            target = f"at most {each.at_most}"
        if not each.at_least <= ratio <= each.at_most:
            met, target = False, target + ": MISSED"
        print(f"| {each.name} | {summary(subject)} {each.unit} | {summary(baseline)} {each.unit} "
              f"| {ratio:.2f} | {target} |", flush=True)
    return met

"""Checks claim.pml with spin: the whole model holds, and it fails when any one rule is taken out."""
import pathlib
import re
import shutil
import subprocess

import pytest

MODEL = pathlib.Path(__file__).with_name("claim.pml")
TIMEOUT_S = 120

# Each rule, and a property that fails without it.
RULES = {
    "heads_once": "claims_once",
    "keys_once": "claims_once",
    "session_id": "claims_once",
    "carry_idle_only": "claims_once",
    "carry_unseen_only": "claims_once",
    "leave_armed": "one_claimant",
    "match_peer": "named_peer_only",
    "pin_requests": "same_incarnation",
    "pin_targets": "same_incarnation",
    "end_accesses": "target_untouched",
    "withdraw": "source_untouched",
    "stale_handle": "one_completion",
    "adopt_target": "one_completion",
    "report_lost": "one_completion",
    "answer_last": "success_means_placed",
    "unsent_is_none": "none_means_nothing",
    "last_progress": "none_means_nothing",
}
GOALS = ["two_successes", "success_after_carry_over", "success_after_restart"]


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                            timeout=TIMEOUT_S)
    assert result.returncode == 0, result.stdout
    return result.stdout


def search(folder, *defines, optimization="-O0"):
    """Returns the verifier's report, and the steps that lead to the first failure if there is one."""
    shutil.copy(MODEL, folder)
    run(folder, "spin", *defines, "-a", MODEL.name)
    run(folder, "gcc", optimization, "-w", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c")
    # With -b, a search that reaches the depth limit is an error.
    report = run(folder, "./pan", "-b", "-w22")
    if (folder / f"{MODEL.name}.trail").exists():
        report += run(folder, "spin", *defines, "-t", "-T", "-B", MODEL.name)
    print(report)
    return report


def test_every_property_holds_in_every_state(tmp_path):
    report = search(tmp_path, optimization="-O1")
    assert "errors: 0\n" in report
    assert "Full statespace search" in report
    assert not re.search("Search not completed|depth too small|out of memory", report)
    # Every statement has run, except the end of the endless loop.
    assert re.findall(r'state \d+, "(.*)"', report) == ["-end-"]


@pytest.mark.parametrize("rule", RULES)
def test_a_property_fails_without_the_rule(tmp_path, rule):
    report = search(tmp_path, f"-DWITHOUT={rule}", f"-DONLY={RULES[rule]}")
    assert f"assertion violated {RULES[rule]} (at depth" in report


def test_every_rule_and_property_has_a_variant():
    text = MODEL.read_text()
    assert set(re.findall(r"(?<!#define )RULE\((\w+)\)", text)) == set(RULES)
    assert set(re.findall(r"assert\(([a-z_]+)\)", text)) == set(RULES.values())


@pytest.mark.parametrize("goal", GOALS)
def test_success_is_reachable(tmp_path, goal):
    report = search(tmp_path, f"-DONLY=no_{goal}")
    assert re.search(r"assertion violated \(+write\[", report)

"""The search. `make evidence` runs a larger one, by the variables below."""

import functools
import os
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase

from pytest_qnnval import cli

from . import project, vendor
from .playing import Player
from .promises import breaches
from .story import Binary, Case, PytestRun, Step, Story
from .strategies import stories

RUNS = int(os.getenv("EVIDENCE_RUNS", "300"))
"""Of pytest or of a command. A story has one to three, and then its exports and sign-offs."""
SEEDS = int(os.getenv("EVIDENCE_SEEDS", "2"))
TO_SHRINK = os.getenv("EVIDENCE_PROMISE")
"""With a promise's name, the search stops at the first breach of it and shrinks the story."""


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Plays a story in a folder of its own. Gives its breaches, and all that was written and printed."""
    vendor.install(monkeypatch)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(cli, "parser", functools.cache(cli.parser))  # to make it takes longer than most commands
    for sdk in vendor.SDK_VERSIONS:
        vendor.write_sdk(tmp_path / sdk, sdk)

    def play_it(story):
        folder = tempfile.mkdtemp(dir=tmp_path)
        with chdir(folder):
            seen = Player(story, tmp_path).play()
            tests = Path(project.TESTS).read_text() if Path(project.TESTS).exists() else ""
        shutil.rmtree(folder)
        source = tests[tests.find("@pytest.mark") :]
        return breaches(story, seen), "\n\n".join([repr(story), source, *map(str, seen.transcript)])

    return play_it


@pytest.mark.parametrize("is_prebuilt", [False, True])
@pytest.mark.parametrize("loop", ["short", "whole"])
def test_an_upgrade_compares_every_graph_of_run_loop_whatever_its_default(play, loop, is_prebuilt):
    duo = Binary("b0", "duo")
    case = Case("test_0", (Step("metric", duo, graph="second", loop=loop),))
    found, transcript = play(Story((duo,), (case,), (PytestRun(is_upgrade=True, is_prebuilt=is_prebuilt),)))
    assert found == {}, transcript
    compared = re.findall(r"from SDK .* graph '(\w+)'", transcript)
    assert compared == {"short": ["first"], "whole": ["first", "second"]}[loop], transcript


def test_a_loop_serves_a_pair_of_which_only_one_has_several_graphs(play):
    several, single = Binary("b0", form="pair"), Binary("b1", p=13, form="bare")
    steps = (Step("bit_accurate", several, single, loop="whole"), Step("bit_accurate", single, several, loop="whole"))
    found, transcript = play(Story((several, single), (Case("test_0", steps),), (PytestRun(),)))
    assert found == {}, transcript


def test_a_waiver_cannot_pass_a_check_whose_inputs_came_from_changed_outputs(play):
    binary = Binary("b0")
    case = Case("test_0", (Step("chained", binary),))
    runs = (PytestRun(sdk="old"), PytestRun(sdk="new", is_against_previous=True))
    story = Story((binary,), (case,), runs, sdks_differ=True, has_waiver=True, keeps_golden=True)
    found, transcript = play(story)
    assert found == {}, transcript
    assert "these records cannot be compared: they were run on other inputs" in transcript


@pytest.mark.parametrize("keeps_golden", [False, True])
@pytest.mark.parametrize("action", ["bit_accurate", "latency"])
def test_a_diff_that_has_no_step_of_a_later_graph_to_compare_does_not_pass(play, action, keeps_golden):
    duo = Binary("b0", "duo")
    case = Case("test_0", (Step(action, duo, graph="second", loop="whole"),))
    runs = (PytestRun(), PytestRun(retrainings=1, is_against_previous=True))
    found, transcript = play(Story((duo,), (case,), runs, keeps_golden=keeps_golden))
    assert found == {}, transcript
    assert "the loop's inputs part at step 1, before any step that this check ran" in transcript


def test_a_waived_change_of_the_first_graph_leaves_the_later_one_a_warning(play):
    duo = Binary("b0", "duo")
    case = Case("test_0", (Step("bit_accurate", duo, loop="whole"), Step("latency", duo, loop="whole")))
    runs = (PytestRun(sdk="old"), PytestRun(is_against_previous=True))
    found, transcript = play(Story((duo,), (case,), runs, sdks_differ=True, has_waiver=True, keeps_golden=True))
    assert found == {}, transcript
    assert "Tensors were not compared with the old record: the loop's inputs part at step 1" in transcript


def test_a_folder_from_tests_that_need_no_build_is_accepted(play):
    bare = Binary("b0", form="bare")
    found, transcript = play(Story((bare,), (Case("test_0", (Step("build", bare),)),), (PytestRun(is_prebuilt=True),)))
    assert found == {}, transcript


def test_the_gate_refuses_a_loop_after_a_run_whose_outputs_changed(play):
    binary = Binary("b0")
    case = Case("test_0", (Step("run", binary), Step("bit_accurate", binary, loop="whole")))
    runs = (PytestRun(is_upgrade=True, is_gate=True),)
    found, transcript = play(Story((binary,), (case,), runs, sdks_differ=True, has_waiver=True))
    assert found == {}, transcript
    assert "this pass is hollow (The new SDK has changed outputs" in transcript


@pytest.mark.timeout(0)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_story_breaks_a_promise(play, seed):
    tally, shortest = Counter(), {}

    @settings(derandomize=False, database=InMemoryExampleDatabase(), phases=[Phase.reuse, Phase.shrink])
    @given(stories())
    def check(story):
        found, transcript = play(story)
        tally.update(["stories in all", *found])
        tally["runs in all"] += len(story.runs)
        for name, lines in found.items():
            report = "\n".join([f"===== {name}", *lines, "", transcript])
            shortest[name] = min(shortest.get(name, report), report, key=len)
        assert TO_SHRINK not in found, shortest[TO_SHRINK]

    # Left to itself, Hypothesis makes most stories by changing the last one a little, and so covers much less.
    source = random.Random(seed)
    while tally["runs in all"] < RUNS / SEEDS:
        try:
            check.hypothesis.fuzz_one_input(source.randbytes(4096))
        except AssertionError:
            check()  # which takes the story from the database, and shrinks it
            raise
    counts = [f"{count:6} {name}" for name, count in tally.most_common()]
    print(*counts, sep="\n")
    if shortest:
        pytest.fail("\n".join(["Stories that break each promise:", *counts, *shortest.values()]), pytrace=False)

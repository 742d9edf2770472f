"""Whatever is added to the package has to be added to the stories, or be listed here with why it need not be."""

import ast
import re
from pathlib import Path
from typing import get_args

from pytest_qnnval import Bench
from pytest_qnnval.records import results

from . import project, strategies

MEMBERS_LEFT_OUT = {}
OPTIONS_LEFT_OUT = {}
RESULTS_LEFT_OUT = {}
"""Each of these three gives, by name, the reason why it cannot bear on a verdict."""
MAKERS_OF_RESULTS = {
    "Change": "--qnn-against",
    "Closeness": "qnn.assert_close",
    "Comparison": "qnn.assert_bit_accurate",
    "Delegation": "qnn.assert_delegated",
    "Footprint": "qnn.assert_footprint",
    "Latency": "qnn.assert_latency",
    "Metric": "qnn.assert_metric",
    "Problem": "raise KeyError",
    "Relative": "qnn.assert_not_slower",
    "Run": "qnn.run",
    "Sweep": "qnn.sweep",
    "Upgrade": "--qnn-upgrade-from",
}


def written_by_stories():
    """All the text from which tests and command lines are made."""
    texts = []
    for name in ("project.py", "playing.py"):
        nodes = ast.walk(ast.parse(Path(__file__).with_name(name).read_text()))
        texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    return "\n".join(texts)


def test_stories_draw_every_action_and_ending():
    assert strategies.ACTIONS.keys() == project.SOURCES.keys()
    assert strategies.COMMAND_ACTIONS.keys() == project.COMMANDS.keys()
    assert strategies.ENDINGS.keys() == project.ENDINGS.keys()


def test_stories_use_every_member_of_qnn():
    public = {name for name in dir(Bench) if not name.startswith("_")}
    assert public == {*re.findall(r"\bqnn\.(\w+)", written_by_stories()), *MEMBERS_LEFT_OUT}


def test_stories_give_every_option(pytester):
    offered = set(re.findall(r"(?m)^  (--qnn-[\w-]+)", pytester.runpytest("--help").stdout.str()))
    assert offered == {*re.findall(r"--qnn-[\w-]+", written_by_stories()), *OPTIONS_LEFT_OUT}


def test_stories_make_every_kind_of_result():
    exported = [getattr(results, name) for name in results.__all__]
    kinds = [each for each in exported if isinstance(each, type) and issubclass(each, results.Result)]
    names = {kind.__name__ for kind in (*kinds, *get_args(results.AnyResult))} - {"Result", "Hashed"}
    assert names == {*MAKERS_OF_RESULTS, *RESULTS_LEFT_OUT}
    assert [maker for maker in MAKERS_OF_RESULTS.values() if maker not in written_by_stories()] == []


def test_the_oracle_imports_nothing_but_the_story():
    here = Path(__file__).parent
    for file in (here / "story.py", *here.glob("oracle/*.py")):
        imported = re.findall(r"(?m)^\s*(?:from|import) (\S+)", file.read_text())
        assert set(imported) <= {"dataclasses", "..story", ".walk"}, file

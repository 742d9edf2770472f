from pathlib import Path

import pytest

from pytest_qnnval.artifacts.containers import Contained, graph_names, pick_graph
from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({None: ["a", "b"]}, ("a", "b")),
        ({"n0": ["forward"], "n1": ["forward"]}, ("n0", "n1")),
        ({"n0": ["a", "b"], "n1": ["a", "c"]}, ("n0/a", "b", "n1/a", "c")),
        ({"a": ["a"], "n1": ["a"]}, ("a/a", "n1")),
    ],
)
def test_each_graph_has_a_name_that_picks_it_alone(layout, expected):
    contexts = [
        Contained(node, Path(f"{node}.bin"), BinaryInfo(6, tuple(GraphInfo(name, (), ()) for name in names)))
        for node, names in layout.items()
    ]
    assert graph_names(contexts) == expected
    picked = [pick_graph(Path("m"), contexts, name) for name in expected]
    assert [(file.stem, graph.name) for file, _, graph in picked] == [
        (str(node), name) for node, names in layout.items() for name in names
    ]

"""What is said of a model that the HTP cannot take whole."""

from pathlib import Path

import pytest

from pytest_qnnval import UsageError
from pytest_qnnval.compile import conversion
from pytest_qnnval.compile.conversion import Conversion, Fitting, whole_dlc
from pytest_qnnval.compile.source_graph import SourceGraph


@pytest.mark.parametrize(
    ("islands", "words"),
    [
        (0, "it refuses these ops"),
        (1, "it refuses these ops"),
        (2, "it splits into 2 partitions, and these ops would stay on the CPU"),
    ],
)
def test_only_several_partitions_are_a_split(monkeypatch, islands, words):
    found = Conversion("converter", [[("act", "Relu")]] * islands, [("cell", "LSTM")], SourceGraph((), (), ()), {})
    monkeypatch.setattr(conversion, "convert", lambda *arguments: (Path(), found))
    with pytest.raises(UsageError, match=rf"whole: {words}: LSTM \(cell\)"):
        whole_dlc(Path("m.onnx"), Fitting(52), None, 60)

"""Whatever bytes a parser gets, it gives a result or one of our errors. QNNVAL_FUZZ=N tries N cases of each."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_qnnval.artifacts.aimet_files import read_encodings
from pytest_qnnval.artifacts.input_list import parse_input_list
from pytest_qnnval.artifacts.inputs import prepare_inputs
from pytest_qnnval.artifacts.interface import Ends
from pytest_qnnval.artifacts.manifest import BuildOptions, read_manifest
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.compile.estimate_text import parse_estimates
from pytest_qnnval.compile.htp_config import read_htp_config
from pytest_qnnval.config.p_points import parse_p_list
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.config.socs import find_soc
from pytest_qnnval.errors import InfrastructureError, QnnvalError, UsageError
from pytest_qnnval.records.record import read_record
from pytest_qnnval.records.waivers import read_waivers
from pytest_qnnval.runners.benchmark_log import parse_benchmark_log
from pytest_qnnval.runners.metadata import parse_metadata
from pytest_qnnval.runners.profile_csv import parse_profile
from tests.aimet import FOLDER as AIMET
from tests.environment import ROOT
from tests.htp_configs import UNTIDY, WRAPPER
from tests.unit.config.test_config import LAB
from tests.unit.records.test_records import WAIVER

PROFILE = """Backend version, v2.51.0.1
Msg Timestamp, Message, Time, Unit of Measurement, Timing Source, Event Level, Event Identifier
1,INIT,4499,US,NETRUN,ROOT,null
2,EXECUTE,9774,US,NETRUN,ROOT,Graph 0: g
2,EXECUTE,526,CYCLES,BACKEND,SUB-EVENT,add,1:OpId_16 (cycles)
2,EXECUTE,9630,US,BACKEND,ROOT,Accelerator (execute) time
"""
METADATA = """inferences_completed: 4
    output_tensors:
    - tensor_name: y
      id: 3
      datatype: QNN_DATATYPE_UFIXED_POINT_8
      dimensions: [1,2]
"""
TOKENS = [
    *"\"'[]{},:=#%\\\n\r\0 ~/.-",
    "${",
    ":=",
    "9" * 5000,
    "1e999",
    "nan",
    "null",
    "true",
    "[]",
    "{}",
    "٣",
    "²",
    "\\ud800",
]
X = [TensorSpec("x", "float32", (2,))]


def text_of(path):
    return path.read_text(errors="replace")


def use_config(path):
    config, soc = read_htp_config(path), find_soc(52)
    config.require_for(soc)
    return (
        list(config.beyond_built_in()),
        config.graph_values("O", None),
        config.varied(BuildOptions(52, 3, 6), soc, {}),
    )


def use_settings(path):
    read = Settings(path, path.parent)
    return read.select(), [read.device(name) for name in read.device_names]


def saved(save):
    save(path := Path("seed.npz" if save is np.savez_compressed else "seed.npy"), np.zeros(2, "f"))
    return path.read_bytes()


def read_inputs(path):
    return list(prepare_inputs(path, Ends(X), [Path.cwd()], Path("scratch")))


PARSERS = {
    "devices.toml": (use_settings, LAB.replace("${PHONE_SERIAL}", "s").replace("${RIDE_PORT}", "22")),
    "waivers.toml": (read_waivers, WAIVER),
    "htp.json": (use_config, UNTIDY),
    "wrapper.json": (use_config, WRAPPER),
    "list.txt": (read_inputs, '#y\n%y\nx:=x.raw\n"x.raw"\n'),
    "x.npy": (read_inputs, lambda: saved(np.save)),
    "x.npz": (read_inputs, lambda: saved(np.savez_compressed)),
    "m.bin.json": (
        lambda path: read_manifest(path.with_suffix("")),
        (ROOT / "tests/stored/manifest-1.bin.json").read_bytes,
    ),
    "record.json": (
        read_record,
        '{"qnnval_record":1,"version":"1","started":"","findings":[{"kind":"problem","verdict":"fail","summary":""}]}',
    ),
    "profile.csv": (lambda path: parse_profile(text_of(path)), PROFILE),
    "metadata.yaml": (lambda path: [spec.nbytes for spec in parse_metadata(text_of(path)).outputs], METADATA),
    "estimates.txt": (
        lambda path: parse_estimates(text_of(path)),
        "Performance Estimates : HTP ID : 0 Input Fill : 5 bytes",
    ),
    "benchmark.txt": (lambda path: parse_benchmark_log(text_of(path)), "count=1 x\ncount=2 median=2.5e+03\nInit: 3"),
    "0.encodings": (read_encodings, (AIMET / "cnn-w8a8-0.6.1.encodings").read_bytes),
    "1.encodings": (read_encodings, (AIMET / "cnn-w8a8-1.0.0.encodings").read_bytes),
    "2.encodings": (read_encodings, (AIMET / "cnn-w8a8-2.0.0.encodings").read_bytes),
    "p.txt": (lambda path: parse_p_list(text_of(path), [2, 6]), "2,6"),
}
edits = st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3))


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_files(name):
    parse, seed = PARSERS[name]
    seed = seed() if callable(seed) else seed.encode()
    Path("x.raw").write_bytes(bytes(8))
    Path("htp.json").write_text(UNTIDY)
    (path := Path(name).absolute()).write_bytes(seed)
    assert parse(path)

    @settings(max_examples=int(os.environ.get("QNNVAL_FUZZ", 60)), suppress_health_check=list(HealthCheck))
    @given(st.lists(edits, min_size=1, max_size=3))
    def damage(changes):
        data = seed
        for place, removed, inserted in changes:
            at = int(place * len(data))
            data = data[:at] + inserted + data[at + removed :]
        path.write_bytes(data)
        with suppress(QnnvalError):
            parse(path)

    damage()


words = st.text(st.characters(categories=["L", "N"], include_characters="_-./#é"), min_size=1).filter(
    lambda w: w[0] != "#"
)


@given(st.lists(st.lists(st.tuples(words, words), min_size=1), min_size=1), st.sampled_from(["\n", "\r\n", " \n\n"]))
def test_an_input_list_reads_back(rows, ending):
    text = ending.join(" ".join(f"{name}:={path}" for name, path in row) for row in rows)
    assert [line.entries for line in parse_input_list(text, "list")] == rows


def test_an_untidy_profile_reads_like_a_clean_one():
    untidy = "\ufeff" + PROFILE.replace("\n", " \r\n\r\n").replace("EXECUTE,", "execute , ")
    assert parse_profile(untidy) == parse_profile(PROFILE)
    assert parse_profile(PROFILE).op_cycles == {"add,1:OpId_16 (cycles)": 526}
    with pytest.raises(InfrastructureError, match=r"Line 4 .* cut short"):
        parse_profile(PROFILE[: PROFILE.index("74,US")])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("devices.toml", "#" * (2 << 20), "larger than the 1 MB"),
        ("devices.toml", "a = " + "[" * 100_000, "nested too deeply"),
        ("htp.json", "[" * 100_000, "over the limits"),
        ("record.json", '{"a":' + "[" * 100_000, "damaged"),
    ],
    ids=["size", "toml nesting", "config nesting", "record nesting"],
)
def test_limits(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=message):
        PARSERS[name][0](Path(name))

"""A sign-off holds a file to its record, to the run as a whole, to other runs and, if asked, to the gate."""

import hashlib

import pytest

from pytest_qnnval.records.lookup import Stored
from pytest_qnnval.session.verifying import SignOff
from tests.entries import EMULATOR, NET, accuracy, entry, record
from tests.results import changed

BYTES = b"a context binary" * 9
SHIPPED = changed(NET, sha256=hashlib.sha256(BYTES).hexdigest())


@pytest.fixture
def file(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/named-like-no-model").write_bytes(BYTES)
    return tmp_path / "app"


def sign_off(folder, **fields):
    kept = record(entry(accuracy(of=SHIPPED), device=EMULATOR), **fields)
    return SignOff(Stored(kept, folder / "run/record.json"))


def test_hardware_is_required_only_if_asked_for(file):
    assert sign_off(file).standing_of(file).objections == []
    (objection,) = sign_off(file).standing_of(file, require_hardware=True).objections
    assert "passed only in emulation" in objection


def test_every_objection_is_kept_and_that_to_the_run_comes_first(file):
    (file / "other.bin").write_bytes(b"other")
    objections = sign_off(file, complete=False).standing_of(file, require_hardware=True).objections
    assert [objection.split(":")[0] for objection in objections] == [
        "the run did not finish",
        "other.bin",
        "named-like-no-model",
    ]


def test_the_caveats_are_those_of_the_record_and_of_its_folder(file):
    deselected, apart = sign_off(file, deselected=["test_b"]).caveats
    assert "deselected 1 test" in deselected
    assert "this record lies apart" in apart


def test_a_link_to_a_model_that_is_gone_does_not_pass(file):
    (file / "decoder.bin").symlink_to("nowhere")
    (objection,) = sign_off(file).standing_of(file).objections
    assert "decoder.bin is a link that leads to no file" in objection

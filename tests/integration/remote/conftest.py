import pytest

from pytest_qnnval.targets import target
from testbed.rigs.boards import Board
from tests.harness import eventually
from tests.rigs.boards import running_rig
from tests.standin.sdk import make_sdk


@pytest.fixture(scope="session")
def rig():
    with running_rig() as running:
        yield running


@pytest.fixture
def boards(rig, monkeypatch):
    """Whatever a test does to a board, no process and no lease may be left on it."""
    monkeypatch.setattr(target, "PAUSES_BEFORE_CONTACT", (0.1, 0.1))
    monkeypatch.setattr(target, "PAUSES_AFTER_CONTACT", (0.1, 0.5, 1))
    opened = []

    def board(kind):
        opened.append(Board(rig, kind))
        return opened[-1]

    yield board
    for each in opened:
        try:
            eventually(lambda each=each: not each.leftovers() and not each.lease_files)
        finally:
            each.cable.close()


@pytest.fixture(params=["adbd", "openssh"])
def board(request, boards):
    return boards(request.param)


@pytest.fixture(scope="session")
def standin_sdk(tmp_path_factory):
    return make_sdk(tmp_path_factory.mktemp("sdk"))

import pytest

from pytest_qnnval.host import child


@pytest.fixture
def forked_workers(emulator, monkeypatch):
    from testbed.forks import forking_onnx_workers

    monkeypatch.setattr(child, "run_program", forking_onnx_workers(child.run_program))

"""Which of an SDK's files a board gets."""

from types import SimpleNamespace

import pytest

from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import UsageError
from pytest_qnnval.targets.deployment import sdk_bundles, target_folder

UBUNTU = SimpleNamespace(os="linux", release="6", distribution="ubuntu", emulated=False)
STUBS = {"aarch64-ubuntu-gcc9.4": [68], "aarch64-oe-linux-gcc11.2": [68, 73], "aarch64-android": [68, 69, 73]}


@pytest.fixture
def sdk(tmp_path):
    for folder, archs in STUBS.items():
        (tmp_path / "lib" / folder).mkdir(parents=True)
        for name in ("libQnnHtp.so", "libQnnSystem.so", *(f"libQnnHtpV{arch}Stub.so" for arch in archs)):
            (tmp_path / "lib" / folder / name).touch()
    return Sdk.at(tmp_path)


def board(soc, **keys):
    return DeviceConfig(name="d", transport="ssh", soc=soc, **keys)


def test_the_folder_has_the_stub_of_the_boards_arch(sdk):
    assert target_folder(sdk, board("QCM6490"), UBUNTU) == "aarch64-ubuntu-gcc9.4"
    assert target_folder(sdk, board("QCS9100"), UBUNTU) == "aarch64-oe-linux-gcc11.2"
    assert target_folder(sdk, board("QCS9100", backend="cpu"), UBUNTU) == "aarch64-ubuntu-gcc9.4"


def test_a_stub_for_another_system_is_named_and_not_taken(sdk):
    with pytest.raises(UsageError, match=r"no libQnnHtpV69Stub.so for aarch64-ubuntu-gcc9.4, only for aarch64-android"):
        sdk_bundles(sdk, board("SM8450"), UBUNTU, ["libQnnHtp.so"])


def test_a_soc_that_is_newer_than_the_runtime(sdk):
    with pytest.raises(UsageError, match=r"SM8975, is newer than the runtime.*serves HTP v68, v69, v73\."):
        sdk_bundles(sdk, board("SM8975"), UBUNTU, ["libQnnHtp.so"])


def test_a_skel_in_extra_files_need_not_be_in_the_sdk(sdk, tmp_path):
    (signed := tmp_path / "libQnnHtpV73Skel.so").touch()
    (core,) = sdk_bundles(sdk, board("QCS9100", extra_files=(str(signed),)), UBUNTU, ["libQnnHtp.so"])
    assert core[signed.name] == signed

"""devices.toml as a whole: the top-level keys, the named SDKs, and which devices a run uses."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs

from ..errors import UsageError, did_you_mean
from .cache import Cache
from .device import DeviceConfig, Seconds, check_keys, read_device
from .files import as_path
from .sdk import INSTALL_HINT, Sdk
from .tables import convert, expand, read_toml, refuse_unknown_keys

FILE_NAME = "devices.toml"
P_POINTS = (1, 2, 3, 4, 5, 6, 8, 13, 15, 16, 17, 19, 20, 21, 22, 23)
_EMULATOR = {"emulator": {"transport": "local", "soc": "SA8650"}}


class _File(msgspec.Struct):
    default: str | list[str] | None = None
    sdk: str | None = None
    require_hardware: bool = False
    waivers: str | None = None
    p_points: tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**32)], ...] = P_POINTS
    build_timeout: Seconds = 1800
    cache_dir: str | None = None
    sdks: dict[str, str] = {}
    devices: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Choice:
    """What a test runs on once: a device, or any one member of a pool."""

    name: str
    members: tuple[DeviceConfig, ...]


class Settings:
    def __init__(self, path: Path | None, folder: Path, sdk: str | None = None, require_hardware: bool = False) -> None:
        """`path` is a file that must exist. Without it, devices.toml is read from `folder` if it is there."""
        self.path = path.absolute() if path else folder.absolute() / FILE_NAME
        self.folder = self.path.parent
        table = read_toml(self.path) if path or self.path.exists() else {}
        if not table and self.path.exists():
            raise UsageError(f"{self.path} is empty. Describe a device in it, or delete it to use the emulator.")
        refuse_unknown_keys(table, _File.__struct_fields__, str(self.path))
        lazy = ("sdk", "sdks", "devices")
        table = {key: value if key in lazy else expand(value, f"{key} in {self.path}") for key, value in table.items()}
        self._file = convert(table, _File, str(self.path))
        self._devices: dict[str, dict[str, Any]] = self._file.devices or _EMULATOR
        for name, device in self._devices.items():
            check_keys(device, self._where(name))
        self._sdk_option = sdk
        self._started_in = Path.cwd()  # tests change the working folder
        self.require_hardware = require_hardware or self._file.require_hardware
        self.p_points = tuple(sorted(set(self._file.p_points) - {0}))
        if not self.p_points:
            raise UsageError(f"p_points in {self.path} holds no non-zero P.")
        self.build_timeout = self._file.build_timeout
        self.waivers = self.folder / as_path(self._file.waivers) if self._file.waivers else None
        cache_dir = self._file.cache_dir
        self.cache = Cache(self.folder / as_path(cache_dir) if cache_dir else platformdirs.user_cache_path("qnnval"))

    def _where(self, name: str) -> str:
        return f"Device {name!r} in {self.path}"

    @property
    def device_names(self) -> list[str]:
        return list(self._devices)

    def device(self, name: str) -> DeviceConfig:
        if name not in self._devices:
            raise UsageError(f"{self.path} has no device {name!r}. {did_you_mean(name, self._devices)}")
        return read_device(name, self._devices[name], self.folder, self._where(name))

    def _labels(self, name: str) -> list[str]:
        table = self._devices[name]
        tags = table.get("tags", [])
        return [
            str(label).strip()
            for label in (name, *(tags if isinstance(tags, list) else [tags]), table.get("pool", name))
        ]

    def select(self, wanted: Sequence[str] = ()) -> list[Choice]:
        """Devices by name, tag or pool; else the default; else all of them."""
        default = self._file.default or self.device_names
        groups: dict[str, dict[str, DeviceConfig]] = {}
        for label in wanted or ([default] if isinstance(default, str) else default):
            names = [name for name in self._devices if label.strip() in self._labels(name)]
            if not names:
                known = [known for name in self._devices for known in self._labels(name)]
                raise UsageError(f"No device, tag or pool is called {label!r}. {did_you_mean(label, known)}")
            for device in map(self.device, names):
                groups.setdefault(device.pool or device.name, {})[device.name] = device
        choices = [Choice(name, tuple(members.values())) for name, members in groups.items()]
        for choice in choices:
            if len({(member.chip.model, member.pool) for member in choice.members}) > 1:
                names = [f"{member.name} ({member.chip.name})" for member in choice.members]
                raise UsageError(f"The devices called {choice.name!r} are not one pool of one SoC: {', '.join(names)}.")
        return choices

    def sdk(self, written: str, folder: Path | None = None) -> Sdk:
        """An SDK by its name under [sdks], or by its folder."""
        if written in self._file.sdks:
            return Sdk.at(self.folder / as_path(expand(self._file.sdks[written], f"SDK {written!r} in {self.path}")))
        path = (folder or self._started_in) / as_path(written)
        if self._file.sdks and not path.exists():
            raise UsageError(
                f"{written!r} is no folder and no name under [sdks]. {did_you_mean(written, self._file.sdks)}"
            )
        return Sdk.at(path)

    def build_sdk(self) -> Sdk:
        if self._sdk_option:
            return self.sdk(self._sdk_option)
        if self._file.sdk:
            return self.sdk(expand(self._file.sdk, f"sdk in {self.path}"), self.folder)
        if root := os.environ.get("QNN_SDK_ROOT") or os.environ.get("QAIRT_SDK_ROOT"):
            return Sdk.at(as_path(root).absolute())
        if wheel := Sdk.of_wheel():
            return wheel
        raise UsageError(f"There is no QNN SDK. {INSTALL_HINT}, or set QNN_SDK_ROOT.")

"""devices.toml as a whole: the top-level keys, the named SDKs, and which devices a run uses."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs

from ..errors import UsageError
from ..host.bounded_cache import BoundedCache
from ..host.files import as_path
from ..wording import did_you_mean
from .device import HOSTED, DeviceConfig, Member, Seconds, check_keys, read_device
from .limits import over_the_limit
from .pools import ALIKE_KEYS, UnlikePoolError, require_alike
from .project import nearest
from .sdk import INSTALL_HINT, Sdk
from .tables import convert, expand, read_toml, refuse_unknown_keys

FILE_NAME = "devices.toml"
P_POINTS = (1, 2, 3, 4, 5, 6, 8, 13, 15, 16, 17, 19, 20, 21, 22, 23)
_DEVICE_LIMIT = 1_000
_EMULATOR = {"emulator": {"transport": "local", "soc": "SA8650"}}


class _File(msgspec.Struct):
    default: str | list[str] | None = None
    sdk: str | None = None
    compiler: Literal["builtin", "generator"] | None = None
    require_hardware: bool = False
    waivers: str | None = None
    p_points: tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**32)], ...] = P_POINTS
    build_timeout: Seconds = 1800
    cache_dir: str | None = None
    cache_limit_mb: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    sdks: dict[str, str] = {}
    devices: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class DeviceGroup:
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
        if len(self._devices) > _DEVICE_LIMIT:
            raise over_the_limit(self.path, f"it has more than {_DEVICE_LIMIT:,} devices")
        self._pools: dict[str, tuple[Member, ...]] = {}
        for name, device in self._devices.items():
            check_keys(device, self._where(name))
        self._named: set[str] = set()
        self._sdk_option = sdk
        self._started_in = Path.cwd()  # tests change the working folder
        self.require_hardware = require_hardware or self._file.require_hardware
        self.p_points = tuple(sorted(set(self._file.p_points) - {0}))
        if not self.p_points:
            raise UsageError(f"p_points in {self.path} holds no non-zero P.")
        self.compiler = self._file.compiler
        self.build_timeout = self._file.build_timeout
        self.waivers = self.folder / as_path(self._file.waivers) if self._file.waivers else None
        cache_dir = self._file.cache_dir
        cache_folder = self.folder / as_path(cache_dir) if cache_dir else platformdirs.user_cache_path("qnnval")
        self.cache = BoundedCache(cache_folder, self._file.cache_limit_mb)

    def keep_to_builds(self) -> None:
        """Forget how the devices are reached, so that a build host needs none of the lab's variables and secrets."""
        for name, table in self._devices.items():
            keys = (
                "transport",
                "soc",
                "tags",
                "pool",
                "backend",
                *["runtime"] * (self._labels(name, "backend") == ["cpu"]),
            )
            self._devices = {**self._devices, name: {"host": "unused", **{k: table[k] for k in keys if k in table}}}

    def _where(self, name: str) -> str:
        return f"Device {name!r} in {self.path}"

    @property
    def device_names(self) -> list[str]:
        return list(self._devices)

    def device(self, name: str) -> DeviceConfig:
        if name not in self._devices:
            raise UsageError(f"{self.path} has no device {name!r}. {did_you_mean(name, self._devices)}")
        device = read_device(name, self._devices[name], self.folder, self._where(name))
        return msgspec.structs.replace(device, pool_members=self._members(device.pool)) if device.pool else device

    def _selected(self, name: str, by_group: bool) -> DeviceConfig:
        """A member that is picked by its own name from an unlike pool stands alone, and so cannot pass for the pool."""
        try:
            return self.device(name)
        except UnlikePoolError:
            if by_group:
                raise
        device = read_device(name, self._devices[name], self.folder, self._where(name))
        return msgspec.structs.replace(device, pool=None, tags=(*device.tags, *self._labels(name, "pool")))

    def _members(self, pool: str) -> tuple[Member, ...]:
        """All of a pool are compared even if some are selected, because records name the pool."""
        if pool not in self._pools:
            members = [self._without_address(name) for name in self._devices if self._labels(name, "pool") == [pool]]
            require_alike(members, self._sdk_folder)
            self._pools[pool] = tuple(Member(m.name, tuple(self._labels(m.name, "tags")), m.soc) for m in members)
        return self._pools[pool]

    def _without_address(self, name: str) -> DeviceConfig:
        """A device that may not be selected, so the variables in its address and login may not be set."""
        table = {key: value for key, value in self._devices[name].items() if key in (*ALIKE_KEYS, "pool")}
        return read_device(name, {**table, "host": "unused"}, self.folder, self._where(name))

    def _sdk_folder(self, written: str) -> str:
        return os.path.realpath(self.folder / as_path(self._file.sdks.get(written, written)))

    def _labels(self, name: str, key: str) -> list[str]:
        """A device's tags, pool or transport. One with a variable that is not set stays as it is written."""
        written = self._devices[name].get(key, [])
        with suppress(UsageError):
            written = expand(written, self._where(name))
        return [str(label).strip() for label in (written if isinstance(written, list) else [written])]

    def is_hosted(self, name: str) -> bool:
        return [label.lower() for label in self._labels(name, "transport")] == [HOSTED]

    def require_named(self, name: str) -> None:
        """Refuse a hosted device unless a selection has named it. A tag is not enough."""
        if name in self._devices and self.is_hosted(name) and name not in self._named:
            raise UsageError(
                f"Device {name!r} is hosted by Qualcomm AI Hub, so models and inputs would be uploaded. It is used "
                f"only if its own name is given, with --qnn-device or --device, or as default in {self.path.name}."
            )

    def is_default(self, name: str) -> bool:
        default = self._file.default or []
        return name in map(str.strip, [default] if isinstance(default, str) else default)

    def select(self, wanted: Sequence[str] = ()) -> list[DeviceGroup]:
        """Devices by name, tag or pool; else the default; else all that are not hosted."""
        default = self._file.default or [name for name in self._devices if not self.is_hosted(name)]
        if not (wanted or default):
            self.require_named(self.device_names[0])
        called: dict[str, list[str]] = {}
        for name in self._devices:
            for label in (name.strip(), *self._labels(name, "tags"), *self._labels(name, "pool")):
                called.setdefault(label, []).append(name)
        by_group: dict[str, bool] = {}
        is_everything = not (wanted or self._file.default)
        for label in dict.fromkeys(map(str.strip, wanted or ([default] if isinstance(default, str) else default))):
            if label not in called:
                hint = did_you_mean(label, islice(called, _DEVICE_LIMIT))
                raise UsageError(f"No device, tag or pool is called {label!r}. {hint}")
            for name in called[label]:
                self._named.update([name] * (label == name.strip()))
                by_group[name] = by_group.get(name, False) or label != name.strip() or is_everything
        for name in by_group:
            self.require_named(name)
        groups: dict[str, dict[str, DeviceConfig]] = {}
        for device in starmap(self._selected, by_group.items()):
            groups.setdefault(device.pool or device.name, {})[device.name] = device
        choices = [DeviceGroup(name, tuple(members.values())) for name, members in groups.items()]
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

    @property
    def sdk_names(self) -> list[str]:
        return list(self._file.sdks)

    @property
    def names_build_sdk(self) -> bool:
        return bool(self._sdk_option or self._file.sdk)

    @property
    def command_options(self) -> list[str]:
        """What a `qnnval` command, started where this run was, needs to have the same devices and SDK."""
        is_nearest = not self.path.exists() or nearest(self._started_in, FILE_NAME) == self.folder
        config = [] if is_nearest and self.path.name == FILE_NAME else ["--config", str(self.path)]
        return [*config, *(["--sdk", self._sdk_option] if self._sdk_option else [])]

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

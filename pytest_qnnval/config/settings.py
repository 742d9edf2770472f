"""devices.toml as a whole: the top-level keys, the named SDKs, and which devices a run uses."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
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
    """The top-level keys of devices.toml, with their defaults."""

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


def _grouped(devices: Sequence[DeviceConfig]) -> list[DeviceGroup]:
    """One group for each pool, and one for each device that is in none."""
    members: dict[str, list[DeviceConfig]] = {}
    for device in devices:
        members.setdefault(device.pool or device.name, []).append(device)
    groups = [DeviceGroup(name, tuple(own)) for name, own in members.items()]
    for group in groups:
        if len({(member.chip.model, member.pool) for member in group.members}) > 1:
            names = [f"{member.name} ({member.chip.name})" for member in group.members]
            raise UsageError(f"The devices called {group.name!r} are not one pool of one SoC: {', '.join(names)}.")
    return groups


def _read_file(path: Path, must_exist: bool) -> _File:
    """Read devices.toml and check its top level. A file that may be missing, and is, gives the defaults."""
    table = read_toml(path) if must_exist or path.exists() else {}
    if not table and path.exists():
        raise UsageError(f"{path} is empty. Describe a device in it, or delete it to use the emulator.")
    refuse_unknown_keys(table, _File.__struct_fields__, str(path))
    for key, value in table.items():
        if key not in ("sdk", "sdks", "devices"):  # their variables are needed only when they are used
            table[key] = expand(value, f"{key} in {path}")
    return convert(table, _File, str(path))


class Settings:
    """A project's devices.toml, with the options that override it.

    `path` is a file that must exist. Without it, devices.toml is read from `folder` if it is there.
    """

    def __init__(self, path: Path | None, folder: Path, sdk: str | None = None, require_hardware: bool = False) -> None:
        self.path = path.absolute() if path else folder.absolute() / FILE_NAME
        self.folder = self.path.parent
        self._file = _read_file(self.path, must_exist=bool(path))
        self._devices: dict[str, dict[str, Any]] = self._file.devices or _EMULATOR
        if len(self._devices) > _DEVICE_LIMIT:
            raise over_the_limit(self.path, f"it has more than {_DEVICE_LIMIT:,} devices")
        self._pools: dict[str, tuple[Member, ...]] = {}
        for name, device in self._devices.items():
            check_keys(device, self._where(name))
        self._named: set[str] = set()
        """The devices that a selection has called by their own names."""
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
        devices = {}
        for name, table in self._devices.items():
            keys = ["transport", "soc", "tags", "pool", "backend"]
            if self._labels(name, "backend") == ["cpu"]:
                keys.append("runtime")
            kept = {key: table[key] for key in keys if key in table}
            devices[name] = {"host": "unused", **kept}
        self._devices = devices

    def _where(self, name: str) -> str:
        return f"Device {name!r} in {self.path}"

    @property
    def device_names(self) -> list[str]:
        return list(self._devices)

    def device(self, name: str) -> DeviceConfig:
        """The device of this name, with its variables expanded and the members of its pool filled in."""
        if name not in self._devices:
            raise UsageError(f"{self.path} has no device {name!r}. {did_you_mean(name, self._devices)}")
        device = read_device(name, self._devices[name], self.folder, self._where(name))
        return msgspec.structs.replace(device, pool_members=self._members(device.pool)) if device.pool else device

    def _selected(self, name: str, by_group: bool) -> DeviceConfig:
        """A device that a selection has picked, by its own name or `by_group`.

        A member that is picked by its own name from an unlike pool stands alone, and so cannot pass for the pool.
        """
        try:
            return self.device(name)
        except UnlikePoolError:
            if by_group:
                raise
        device = read_device(name, self._devices[name], self.folder, self._where(name))
        return msgspec.structs.replace(device, pool=None, tags=(*device.tags, *self._labels(name, "pool")))

    def _members(self, pool: str) -> tuple[Member, ...]:
        """The members of a pool, which must be alike.

        All of a pool are compared even if some are selected, because records name the pool.
        """
        if pool not in self._pools:
            members = [self._without_address(name) for name in self._devices if self._labels(name, "pool") == [pool]]
            require_alike(members, self._sdk_folder)
            self._pools[pool] = tuple(
                Member(member.name, tuple(self._labels(member.name, "tags")), member.soc) for member in members
            )
        return self._pools[pool]

    def _without_address(self, name: str) -> DeviceConfig:
        """A device with only the keys that its pool must share.

        It may not be selected, so the variables in its address and login may not be set.
        """
        table = {key: value for key, value in self._devices[name].items() if key in (*ALIKE_KEYS, "pool")}
        return read_device(name, {**table, "host": "unused"}, self.folder, self._where(name))

    def _sdk_folder(self, written: str) -> str:
        return os.path.realpath(self.folder / as_path(self._file.sdks.get(written, written)))

    def _labels(self, name: str, key: str) -> list[str]:
        """The value of a device's key, such as its tags, pool or transport, as a list of texts.

        One with a variable that is not set stays as it is written.
        """
        written = self._devices[name].get(key, [])
        with suppress(UsageError):
            written = expand(written, self._where(name))
        labels = written if isinstance(written, list) else [written]
        return [str(label).strip() for label in labels]

    def is_hosted(self, name: str) -> bool:
        """Whether a device is on AI Hub."""
        return [label.lower() for label in self._labels(name, "transport")] == [HOSTED]

    def require_named(self, name: str) -> None:
        """Refuse a hosted device unless a selection has named it. A tag is not enough."""
        if name in self._devices and self.is_hosted(name) and name not in self._named:
            raise UsageError(
                f"Device {name!r} is hosted by Qualcomm AI Hub, so models and inputs would be uploaded. It is used "
                f"only if its own name is given, with --qnn-device or --device, or as default in {self.path.name}."
            )

    def is_default(self, name: str) -> bool:
        """Whether the file's `default` has this very name."""
        return name in map(str.strip, self._default_labels())

    def _default_labels(self) -> list[str]:
        default = self._file.default or []
        return [default] if isinstance(default, str) else default

    def select(self, wanted: Sequence[str] = ()) -> list[DeviceGroup]:
        """The devices to run on: those `wanted` by name, tag or pool; else the default; else all but hosted ones."""
        labels = wanted or self._default_labels()
        is_everything = not labels
        if is_everything:
            labels = [name for name in self._devices if not self.is_hosted(name)]
        if not labels:  # all are hosted
            self.require_named(self.device_names[0])

        names_by_label = self._names_by_label()
        is_by_group: dict[str, bool] = {}
        for label in dict.fromkeys(map(str.strip, labels)):
            if label not in names_by_label:
                hint = did_you_mean(label, islice(names_by_label, _DEVICE_LIMIT))
                raise UsageError(f"No device, tag or pool is called {label!r}. {hint}")
            for name in names_by_label[label]:
                is_own_name = label == name.strip()
                if is_own_name:
                    self._named.add(name)
                is_by_group[name] = is_by_group.get(name, False) or not is_own_name or is_everything
        for name in is_by_group:
            self.require_named(name)
        return _grouped([self._selected(name, by_group) for name, by_group in is_by_group.items()])

    def _names_by_label(self) -> dict[str, list[str]]:
        """The devices that each name, tag and pool stands for."""
        names: dict[str, list[str]] = {}
        for name in self._devices:
            for label in (name.strip(), *self._labels(name, "tags"), *self._labels(name, "pool")):
                names.setdefault(label, []).append(name)
        return names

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
        """Whether an option or the file names the build SDK, as opposed to the environment or the wheel."""
        return bool(self._sdk_option or self._file.sdk)

    @property
    def command_options(self) -> list[str]:
        """What a `qnnval` command, started where this run was, needs to have the same devices and SDK."""
        is_nearest = not self.path.exists() or nearest(self._started_in, FILE_NAME) == self.folder
        options = []
        if not (is_nearest and self.path.name == FILE_NAME):
            options += ["--config", str(self.path)]
        if self._sdk_option:
            options += ["--sdk", self._sdk_option]
        return options

    def build_sdk(self) -> Sdk:
        """The SDK that compiles: the option's, else the file's, else the environment's, else the installed wheel."""
        if self._sdk_option:
            return self.sdk(self._sdk_option)
        if self._file.sdk:
            return self.sdk(expand(self._file.sdk, f"sdk in {self.path}"), self.folder)
        root = os.environ.get("QNN_SDK_ROOT") or os.environ.get("QAIRT_SDK_ROOT")
        if root:
            return Sdk.at(as_path(root).absolute())
        wheel = Sdk.of_wheel()
        if wheel:
            return wheel
        raise UsageError(f"There is no QNN SDK. {INSTALL_HINT}, or set QNN_SDK_ROOT.")

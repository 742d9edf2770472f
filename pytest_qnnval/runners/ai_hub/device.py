"""The handle of a device on AI Hub: which hosted board it is, and which runtime it gets."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from ...config.device import DeviceConfig
from ...config.sdk import Sdk
from ...config.settings import Settings
from ...config.socs import Soc, describe_soc_model, socs_named_in
from ...errors import UsageError
from ...wording import did_you_mean, some
from ..handle import System
from ..protocol import Runner
from .executor import HubExecutor, Release
from .service import Service


def _values(board: Any, key: str) -> list[str]:
    return [each.removeprefix(f"{key}:") for each in board.attributes if each.startswith(f"{key}:")]


def _is_proxy(board: Any) -> bool:
    """Whether it is another chip that stands in for the one it is listed as. A name can only rule a board out."""
    return "proxy" in " ".join([board.name, *_values(board, "chipset")]).lower()


def _chipsets(board: Any) -> list[Soc]:
    return socs_named_in(" ".join(_values(board, "chipset")))


def _soc_models(board: Any) -> list[int]:
    stated = [int(each) for each in _values(board, "soc-model") if each.isdecimal()]
    return stated or [soc.model for soc in _chipsets(board)]


def _has_chip(board: Any, chip: Soc) -> bool:
    """Whether its attributes state this SoC, and no other SoC or HTP."""
    models = _soc_models(board)
    has_arch = all(each.lower() == f"v{chip.arch}" for each in _values(board, "hexagon"))
    return bool(models) and all(map(chip.has_model, models)) and has_arch


def _stated_chip(board: Any) -> str:
    socs = " and ".join(map(describe_soc_model, dict.fromkeys(_soc_models(board)))) or "a SoC that it does not state"
    return " with HTP ".join([socs, *_values(board, "hexagon")])


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


class HubDevice:
    """A kind of board that the service hosts. There is nothing to hold: each job waits in the service's queue."""

    def __init__(self, config: DeviceConfig, settings: Settings, progress: Callable[[str], None]) -> None:
        self.config = config
        self.service = Service(config, settings.cache, progress)
        self.events = self.service.events
        self._settings = settings

    @cached_property
    def board(self) -> Any:
        everything = self.service.call("list the hosted devices", self.service.client.get_devices)
        boards = sorted(
            (each for each in everything if "qnn" in _values(each, "framework")), key=lambda b: (b.name, b.os)
        )
        chip, name, where = self.config.chip, self.config.options.get("hub_device"), f"Device {self.config.name!r}"
        if name:
            fitting = [each for each in boards if each.name.casefold() == name.casefold()]
            missing = f"no device for QNN called {name!r}. {did_you_mean(name, (each.name for each in boards))}"
        else:
            # A proxy is listed as the chip that it stands in for, and is kept so that it is refused as a proxy.
            fitting = [each for each in boards if _has_chip(each, chip)]
            fitting += [each for each in boards if _is_proxy(each) and chip in _chipsets(each)]
            hosted = {_stated_chip(each) for each in boards if _soc_models(each) and not _is_proxy(each)}
            missing = f"no {chip.name}. It has {some(sorted(hosted), 30) or 'no device for QNN'}."
        if not fitting:
            raise UsageError(f"{where}: AI Hub hosts {missing}")
        fitting.sort(key=lambda each: (not _has_chip(each, chip), chip not in _chipsets(each)))
        if (real := next((each for each in fitting if not _is_proxy(each)), None)) is None:
            raise UsageError(
                f"{where}: {fitting[0].name!r} on AI Hub is a proxy, which is another chip, so its results would say "
                f"nothing of a {chip.name}."
            )
        return real

    @cached_property
    def _releases(self) -> list[Release]:
        offered = self.service.call("list the runtimes", self.service.client.get_frameworks)
        return [Release(each.api_version, f"v{each.full_version}") for each in offered if each.name.upper() == "QAIRT"]

    def release_for(self, sdk: Sdk | None) -> Release:
        """Always a definite one, since the service's default changes: an SDK's, the device's, or the build SDK's."""
        settings = self._settings
        if self.config.runtime and not sdk:
            wanted = _numbers(self.config.runtime)
        else:
            try:
                wanted = _numbers((sdk or settings.build_sdk()).build_id(settings.cache))[:2]
            except UsageError as error:
                raise UsageError(
                    f"Device {self.config.name!r} names no runtime, so it needs the build SDK. {error}"
                ) from None
        for release in self._releases:
            if _numbers(release.build_id)[: len(wanted)] == wanted and re.fullmatch(r"[\w.]+", release.option):
                return release
        offered = some((each.option for each in self._releases), 20) or "none"
        raise UsageError(
            f"AI Hub has no runtime {'.'.join(map(str, wanted))}. It has {offered}. "
            f"Set the runtime of device {self.config.name!r} to one of these, and build with an SDK that is no newer."
        )

    @property
    def system(self) -> System:
        return System(False, next(iter(_values(self.board, "os")), "unknown"), self.board.os, self.board.name)

    def try_hold(self, purpose: str) -> str | None:
        _ = self.board
        return None

    def require_configured_soc(self) -> None:
        if not _has_chip(self.board, self.config.chip):
            raise UsageError(
                f"Device {self.config.name!r} is configured as {self.config.chip.name}, but {self.board.name!r} on "
                f"AI Hub has {_stated_chip(self.board)}."
            )

    def executor(self, runner: Runner | None, sdk: Sdk | None, scratch: Path, logs: Path) -> HubExecutor:
        return HubExecutor(self.config, self.service, self.board, self.release_for(sdk), scratch)

    def set_aside(self) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self) -> None:
        """Nothing was held."""

    def close(self) -> None:
        """The client keeps no connection."""

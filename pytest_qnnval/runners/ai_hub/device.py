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
    """The values of a board's attributes of the form key:value."""
    return [each.removeprefix(f"{key}:") for each in board.attributes if each.startswith(f"{key}:")]


def _is_proxy(board: Any) -> bool:
    """Whether it is another chip that stands in for the one it is listed as. A name can only rule a board out."""
    return "proxy" in " ".join([board.name, *_values(board, "chipset")]).lower()


def _chipsets(board: Any) -> list[Soc]:
    return socs_named_in(" ".join(_values(board, "chipset")))


def _soc_models(board: Any) -> list[int]:
    """The QNN numbers of the SoCs that a board states, or else of those that its chipsets name."""
    stated = [int(each) for each in _values(board, "soc-model") if each.isdecimal()]
    return stated or [soc.model for soc in _chipsets(board)]


def _has_chip(board: Any, chip: Soc) -> bool:
    """Whether its attributes state this SoC, and no other SoC or HTP."""
    models = _soc_models(board)
    has_arch = all(each.lower() == f"v{chip.arch}" for each in _values(board, "hexagon"))
    return bool(models) and all(map(chip.has_model, models)) and has_arch


def _stated_chip(board: Any) -> str:
    """A board's SoC and HTP as its attributes state them, for a message."""
    models = dict.fromkeys(_soc_models(board))
    socs = " and ".join(describe_soc_model(model) for model in models) or "a SoC that it does not state"
    return " with HTP ".join([socs, *_values(board, "hexagon")])


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


class HubDevice:
    """The `DeviceHandle` of a kind of hosted board. There is nothing to hold: each job waits in the service's queue."""

    def __init__(self, config: DeviceConfig, settings: Settings, progress: Callable[[str], None]) -> None:
        self.config = config
        self.service = Service(config, settings.cache, progress)
        self.events = self.service.events
        self._settings = settings

    @cached_property
    def board(self) -> Any:
        """The hosted board that `hub_device` names, or else the first with the device's SoC. It is never a proxy."""
        everything = self.service.call("list the hosted devices", self.service.client.get_devices)
        boards = [board for board in everything if "qnn" in _values(board, "framework")]
        boards.sort(key=lambda board: (board.name, board.os))
        chip = self.config.chip
        name = self.config.options.get("hub_device")
        fitting = self._called(name, boards) if name else self._with_chip(boards)
        fitting.sort(key=lambda board: (not _has_chip(board, chip), chip not in _chipsets(board)))  # best first
        for board in fitting:
            if not _is_proxy(board):
                return board
        raise UsageError(
            f"Device {self.config.name!r}: {fitting[0].name!r} on AI Hub is a proxy, which is another chip, so its "
            f"results would say nothing of a {chip.name}."
        )

    def _called(self, name: str, boards: list[Any]) -> list[Any]:
        """The boards with this name. Raise if there are none."""
        fitting = [board for board in boards if board.name.casefold() == name.casefold()]
        if not fitting:
            hint = did_you_mean(name, (board.name for board in boards))
            raise UsageError(f"Device {self.config.name!r}: AI Hub hosts no device for QNN called {name!r}. {hint}")
        return fitting

    def _with_chip(self, boards: list[Any]) -> list[Any]:
        """The boards with the device's SoC. Raise if there are none."""
        chip = self.config.chip
        fitting = [board for board in boards if _has_chip(board, chip)]
        # A proxy is listed as the chip that it stands in for, and is kept so that it is refused as a proxy.
        fitting += [board for board in boards if _is_proxy(board) and chip in _chipsets(board)]
        if not fitting:
            hosted = {_stated_chip(board) for board in boards if _soc_models(board) and not _is_proxy(board)}
            listed = some(sorted(hosted), 30) or "no device for QNN"
            raise UsageError(f"Device {self.config.name!r}: AI Hub hosts no {chip.name}. It has {listed}.")
        return fitting

    @cached_property
    def _releases(self) -> list[Release]:
        offered = self.service.call("list the runtimes", self.service.client.get_frameworks)
        return [Release(each.api_version, f"v{each.full_version}") for each in offered if each.name.upper() == "QAIRT"]

    def release_for(self, sdk: Sdk | None) -> Release:
        """The service's runtime that matches `sdk`, or else the device's `runtime`, or else the build SDK.

        It is always a definite one, since the service's default changes.
        """
        settings = self._settings
        if self.config.runtime and not sdk:
            wanted = _numbers(self.config.runtime)
        else:
            try:
                sdk = sdk or settings.build_sdk()
                wanted = _numbers(sdk.build_id(settings.cache))[:2]  # the major and minor release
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
        systems = _values(self.board, "os")
        os = systems[0] if systems else "unknown"
        return System(emulated=False, os=os, build=self.board.os, identity=self.board.name)

    def try_hold(self, purpose: str) -> str | None:
        _ = self.board  # this raises if the service hosts no such board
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

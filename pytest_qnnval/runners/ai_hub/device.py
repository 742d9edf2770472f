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
from ...config.socs import describe_soc_model, socs_named_in
from ...errors import UsageError
from ...wording import did_you_mean, some
from ..handle import System
from ..protocol import Runner
from .executor import HubExecutor, Release
from .service import Service


def _values(board: Any, key: str) -> list[str]:
    return [each.removeprefix(f"{key}:") for each in board.attributes if each.startswith(f"{key}:")]


def _is_proxy(board: Any) -> bool:
    """Whether it is another chip that stands in for the one in its name."""
    chipsets = _values(board, "chipset")
    return "proxy" in board.name.lower() or (bool(chipsets) and all(each.endswith("-proxy") for each in chipsets))


def _soc_models(board: Any) -> list[int]:
    stated = [int(each) for each in _values(board, "soc-model") if each.isdecimal()]
    return stated or [soc.model for soc in socs_named_in(" ".join(_values(board, "chipset")))]


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


class HubDevice:
    """A kind of board that the service hosts. There is nothing to hold: each job waits in the service's queue."""

    def __init__(self, config: DeviceConfig, settings: Settings, progress: Callable[[str], None]) -> None:
        self.config = config
        self.events: list[str] = []
        self.service = Service(config, settings.cache, progress)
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
            named = [each for each in boards if chip in socs_named_in(each.name)]
            fitting = [each for each in (*named, *boards) if any(map(chip.has_model, _soc_models(each)))] or named
            hosted = {
                describe_soc_model(model) for each in boards if not _is_proxy(each) for model in _soc_models(each)
            }
            missing = f"no {chip.name}. It has {some(sorted(hosted), 30) or 'no device for QNN'}."
        if not fitting:
            raise UsageError(f"{where}: AI Hub hosts {missing}")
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
        if not any(map(self.config.chip.has_model, models := _soc_models(self.board))):
            raise UsageError(
                f"Device {self.config.name!r} is configured as {self.config.chip.name}, but {self.board.name!r} on "
                f"AI Hub has {describe_soc_model(models[0]) if models else 'a SoC that it does not state'}."
            )

    def executor(self, runner: Runner | None, sdk: Sdk | None, scratch: Path, logs: Path) -> HubExecutor:
        return HubExecutor(self.config, self.service, self.board, self.release_for(sdk), scratch, self.events)

    def set_aside(self) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self) -> None:
        """Nothing was held."""

    def close(self) -> None:
        """The client keeps no connection."""

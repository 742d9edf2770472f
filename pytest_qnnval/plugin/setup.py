"""What pytest's options and the project's files say a run is to use: devices, SDK, folders and reference."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from ..config import project
from ..config.p_points import parse_p_list
from ..config.runs import DEFAULT_RESULTS
from ..config.sdk import short_version
from ..config.settings import DeviceGroup, Settings
from ..errors import QnnvalError, UsageError
from ..host.files import as_path
from ..host.handover import Incoming, Outgoing, Supply
from ..records.diff import Differ
from ..records.lookup import Stored, choose_reference
from ..records.record import FILE_NAME, Record
from ..records.recorder import valid_text
from ..records.results import Waiver
from ..records.waivers import read_waivers
from ..session import gate
from .ini_keys import refuse_ignored_keys

_OUR_SETTINGS = r"--qnn-|\bqnn_(config|device|results)\b"


def _folder_of_tests(config: pytest.Config, arguments: Sequence[str]) -> Path:
    here = config.invocation_params.dir
    paths = [os.path.abspath(here / argument.partition("::")[0]) for argument in arguments]
    folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in paths if os.path.exists(path)]
    return Path(os.path.commonpath(folders or [str(here)]))


class Setup:
    """Nothing here goes by pytest's root folder alone, which moves with the arguments and the working folder."""

    def __init__(self, config: pytest.Config, shared: dict[str, str], option: Namespace | None = None) -> None:
        """`option` stands in for pytest's own, if pytest ended before it had read all its arguments."""
        self.config = config
        self.option = option or config.option
        self._shared = shared
        tests = _folder_of_tests(config, getattr(config, "args", self.option.file_or_dir))
        beside_pytest = config.inipath.parent if config.inipath else config.rootpath
        has_devices = (beside_pytest / project.DEVICES_FILE).exists()
        is_named = bool(self.option.inifilename or self.option.rootdir)
        if has_devices and is_named and not project.pytest_file(tests):
            self.root = beside_pytest
        else:
            self.root = project.project_root(tests) or self._unmarked_root(tests)
        self._devices_folder = beside_pytest if has_devices else project.devices_folder(tests) or self.root
        self.run_folder = (self._path_setting("qnn_results") or self.root / DEFAULT_RESULTS) / shared["run"]
        self._checked_folders: set[Path] = set()

    def _unmarked_root(self, tests: Path) -> Path:
        common = Path(os.path.commonpath([tests, self.config.invocation_params.dir]))
        return tests if common == common.parent else common

    def path_option(self, name: str) -> Path | None:
        written = getattr(self.option, name)
        return self.config.invocation_params.dir / as_path(written) if written else None

    def _ini(self, key: str) -> Any:
        try:
            value = self.config.getini(key)
        except (TypeError, ValueError) as error:
            raise pytest.UsageError(f"{key} in pytest's configuration cannot be read: {error}") from None
        if value is not None and not value:
            raise pytest.UsageError(f"{key} in pytest's configuration is empty. Is a variable not set?")
        return value

    def _path_setting(self, name: str) -> Path | None:
        """The option, or else the ini key of the same name."""
        if (path := self.path_option(name)) or (written := self._ini(name)) is None:
            return path
        if not isinstance(written, str):
            raise pytest.UsageError(f"{name} in pytest's configuration must be one path, not {written!r}.")
        return (self.config.inipath.parent if self.config.inipath else self.root) / as_path(written)

    def test_id(self, item: pytest.Item) -> str:
        """pytest's id, but from the project's root, and without the group that xdist may append."""
        names = [
            node.name
            for node in item.listchain()
            if not isinstance(node, pytest.Session | pytest.Directory | pytest.File)
        ]
        return str(valid_text("::".join([Path(os.path.relpath(item.path, self.root)).as_posix(), *names])))

    @cached_property
    def settings(self) -> Settings:
        refuse_ignored_keys(self.config)
        option = self.option
        path = self._path_setting("qnn_config")
        settings = Settings(path, self._devices_folder, option.qnn_sdk, option.qnn_require_hardware)
        if option.qnn_build_only:
            settings.keep_to_builds()
        return settings

    @cached_property
    def groups(self) -> dict[str, DeviceGroup]:
        wanted = self.option.qnn_device or self._ini("qnn_device") or ()
        return {group.name: group for group in self.settings.select(wanted)}

    @cached_property
    def p_option(self) -> list[int] | None:
        written = self.option.qnn_p
        return parse_p_list(",".join(written), self.settings.p_points) if written else None

    @cached_property
    def supply(self) -> Supply | None:
        if (folder := self.path_option("qnn_builds")) is None:
            return None
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--qnn-builds takes a folder, and {folder} is a file. If it is an archive, unpack it.")
        return Outgoing(folder) if self.option.qnn_build_only else Incoming(folder, self.settings.cache)

    @cached_property
    def waivers(self) -> list[Waiver]:
        return read_waivers(self.settings.waivers) if self.reference or self.option.qnn_upgrade_from else []

    @cached_property
    def reference(self) -> Stored | None:
        """The record of --qnn-against. The main process chooses it, so that every worker has the same."""
        if (path := self.path_option("qnn_against")) is None or self.option.qnn_build_only:
            return None
        found = choose_reference(Path(self._shared.get("reference", path)), self.groups)
        self._shared["reference"] = str(found.path)
        return found

    @cached_property
    def differ(self) -> Differ | None:
        this_run = Stored(Record(version="", started=""), self.run_folder / FILE_NAME)
        return Differ(self.reference, this_run, self.waivers) if self.reference else None

    def check_options(self) -> None:
        if empty := [name for name, value in vars(self.option).items() if name.startswith("qnn_") and value == ""]:
            raise UsageError(f"--{empty[0].replace('_', '-')} was given an empty value. Is a variable not set?")
        _ = self.groups, self.p_option, self.waivers, self.differ
        if self.option.qnn_sdk:
            self.settings.build_sdk()

    def check_applies_to(self, folder: Path) -> None:
        """Refuse tests whose own configuration this run has missed, by where it was started or by an argument."""
        if folder in self._checked_folders:
            return
        theirs = project.pytest_file(folder)
        is_missed = theirs != self.config.inipath and not self.option.inifilename
        if theirs and is_missed and project.mentions(theirs, _OUR_SETTINGS):
            raise UsageError(
                f"pytest did not read {theirs}, which has settings for these tests. Start it in that folder, "
                "and write options that take a path as --option=PATH; or name a file with -c."
            )
        if not self.settings.path.exists() and (devices := project.devices_folder(folder)):
            raise UsageError(
                f"These tests belong to {devices / project.DEVICES_FILE}, and this run has no devices file. "
                "Start pytest in that folder, or name the file with --qnn-config."
            )
        self._checked_folders.add(folder)

    def header(self) -> Iterator[str]:
        try:
            settings = self.settings
            file = settings.path if settings.path.exists() else f"no {project.DEVICES_FILE} in {settings.folder}"
            devices = ", ".join(f"{name} ({each.members[0].chip.name})" for name, each in self.groups.items())
        except QnnvalError:
            return  # it is reported where it stops a test
        yield f"qnnval: {file}; devices: {devices}" + ("; hardware is required" if gate.is_on(settings) else "")
        yield f"qnnval: {self._source_of_builds()}"
        if self.reference:
            yield f"qnnval: against {self.reference}"

    def _source_of_builds(self) -> str:
        try:
            if isinstance(self.supply, Incoming):
                return f"builds from {self.supply.folder}"
            sdk = self.settings.build_sdk()
            return f"SDK {short_version(sdk.build_id(self.settings.cache))} at {sdk.root}"
        except QnnvalError as error:
            return str(error)

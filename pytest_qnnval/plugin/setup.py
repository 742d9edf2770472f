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
from ..version import VERSION
from .ini_keys import refuse_ignored_keys

_OUR_SETTINGS = r"--qnn-|\bqnn_(config|device|results)\b"


def _folder_of_tests(config: pytest.Config, arguments: Sequence[str]) -> Path:
    """The folder that holds all the paths that pytest was given, or else the one in which it was started."""
    here = config.invocation_params.dir
    folders = []
    for argument in arguments:
        path = os.path.abspath(here / argument.partition("::")[0])
        if os.path.isdir(path):
            folders.append(path)
        elif os.path.exists(path):
            folders.append(os.path.dirname(path))
    return Path(os.path.commonpath(folders or [str(here)]))


class Setup:
    """A pytest run's project root, results folder, settings and devices, most of which are read on first use.

    Nothing here goes by pytest's root folder alone, which moves with the arguments and the working folder.
    """

    def __init__(self, config: pytest.Config, shared: dict[str, str], option: Namespace | None = None) -> None:
        """Find the project's root and the run's folder. `shared` is what the main process decides for all workers.

        `option` stands in for pytest's own, if pytest ended before it had read all its arguments.
        """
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
        if has_devices:
            self._devices_folder = beside_pytest
        else:
            self._devices_folder = project.devices_folder(tests) or self.root
        results = self._path_setting("qnn_results") or self.root / DEFAULT_RESULTS
        self.run_folder = results / shared["run"]
        self._checked_folders: set[Path] = set()

    def _unmarked_root(self, tests: Path) -> Path:
        """The root of a project that no file marks: the folder that holds both the tests and the working folder."""
        common = Path(os.path.commonpath([tests, self.config.invocation_params.dir]))
        is_top_of_disk = common == common.parent
        return tests if is_top_of_disk else common

    def path_option(self, name: str) -> Path | None:
        """The path that an option gives, from the folder in which pytest was started."""
        written = getattr(self.option, name)
        if not written:
            return None
        return self.config.invocation_params.dir / as_path(written)

    def _ini(self, key: str) -> Any:
        try:
            value = self.config.getini(key)
        except (TypeError, ValueError) as error:
            raise pytest.UsageError(f"{key} in pytest's configuration cannot be read: {error}") from None
        if value is not None and not value:
            raise pytest.UsageError(f"{key} in pytest's configuration is empty. Is a variable not set?")
        return value

    def _path_setting(self, name: str) -> Path | None:
        """The path that an option gives, or else the ini key of the same name."""
        path = self.path_option(name)
        if path:
            return path
        written = self._ini(name)
        if written is None:
            return None
        if not isinstance(written, str):
            raise pytest.UsageError(f"{name} in pytest's configuration must be one path, not {written!r}.")
        folder = self.config.inipath.parent if self.config.inipath else self.root
        return folder / as_path(written)

    def test_id(self, item: pytest.Item) -> str:
        """A test's id in records: pytest's, but from the project's root and without a group that xdist appends."""
        parts = [Path(os.path.relpath(item.path, self.root)).as_posix()]
        for node in item.listchain():
            if not isinstance(node, pytest.Session | pytest.Directory | pytest.File):
                parts.append(node.name)
        return str(valid_text("::".join(parts)))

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
        """The selected devices and pools, by name."""
        wanted = self.option.qnn_device or self._ini("qnn_device") or ()
        return {group.name: group for group in self.settings.select(wanted)}

    @cached_property
    def p_option(self) -> list[int] | None:
        """The P points of `--qnn-p`."""
        written = self.option.qnn_p
        if not written:
            return None
        return parse_p_list(",".join(written), self.settings.p_points)

    @cached_property
    def supply(self) -> Supply | None:
        """The folder of `--qnn-builds`: where builds go under `--qnn-build-only`, and otherwise their source."""
        folder = self.path_option("qnn_builds")
        if folder is None:
            return None
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--qnn-builds takes a folder, and {folder} is a file. If it is an archive, unpack it.")
        return Outgoing(folder) if self.option.qnn_build_only else Incoming(folder, self.settings.cache)

    @cached_property
    def waivers(self) -> list[Waiver]:
        if self.reference or self.option.qnn_upgrade_from:
            return read_waivers(self.settings.waivers)
        return []

    @cached_property
    def reference(self) -> Stored | None:
        """The record of --qnn-against. The main process chooses it, so that every worker has the same."""
        path = self.path_option("qnn_against")
        if path is None or self.option.qnn_build_only:
            return None
        found = choose_reference(Path(self._shared.get("reference", path)), self.groups)
        self._shared["reference"] = str(found.path)
        return found

    @cached_property
    def differ(self) -> Differ | None:
        """What compares this run with the record of `--qnn-against`."""
        this_run = Stored(Record(version="", started=""), self.run_folder / FILE_NAME)
        return Differ(self.reference, this_run, self.waivers) if self.reference else None

    def check_options(self) -> None:
        """Raise if an option is empty, or names something that cannot be used."""
        for name, value in vars(self.option).items():
            if name.startswith("qnn_") and value == "":
                raise UsageError(f"--{name.replace('_', '-')} was given an empty value. Is a variable not set?")
        _ = self.groups, self.p_option, self.waivers, self.differ  # each is checked as it is first read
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
        if not self.settings.path.exists():
            devices = project.devices_folder(folder)
            if devices:
                raise UsageError(
                    f"These tests belong to {devices / project.DEVICES_FILE}, and this run has no devices file. "
                    "Start pytest in that folder, or name the file with --qnn-config."
                )
        self._checked_folders.add(folder)

    def header(self) -> Iterator[str]:
        """The plugin's lines in pytest's header."""
        try:
            settings = self.settings
            file = settings.path if settings.path.exists() else f"no {project.DEVICES_FILE} in {settings.folder}"
            devices = ", ".join(f"{name} ({each.members[0].chip.name})" for name, each in self.groups.items())
        except QnnvalError:
            return  # it is reported where it stops a test
        gated = "; hardware is required" if gate.is_on(settings) else ""
        yield f"qnnval: version {VERSION}; {file}; devices: {devices}{gated}"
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

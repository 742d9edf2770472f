"""What the commands share: settings, hooks, and a recorded run on each selected device."""

import importlib.metadata
import importlib.util
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import pluggy

from .. import hooks
from ..config.runs import DEFAULT_RESULTS, new_run_name
from ..config.settings import FILE_NAME, DeviceGroup, Settings
from ..errors import EmulatorLimit, QnnvalError, UsageError, Verdict, worst
from ..host.command_log import logger
from ..host.files import as_path
from ..records.record import COMMAND_PREFIX, Entry
from ..records.recorder import new_record, valid_text
from ..records.results import Problem, Result
from ..records.waivers import unneeded_waivers
from ..reports.progress import Progress
from ..session import account, gate
from ..session.command_bench import CommandBench
from ..session.run_record import RunRecord, leave_refusal
from ..session.session import Session, remove_scratch
from ..session.stories import RunStory
from ..session.test_run import TestRun

_CHECKING_COMMANDS = ("compare", "accuracy", "measure", "sweep", "upgrade", "partitions", "run")
Work = Callable[[CommandBench], Verdict | None]
"""What a command does on one device. It returns the verdict, or None for that of the checks that it has made."""


def print_json(value: Any) -> None:
    """Print a value as indented JSON. What JSON has no type for, such as a path, becomes a string."""
    print(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode())


@contextmanager
def command_log_shown() -> Iterator[None]:
    """Print the log of every device and host command on standard error during the block."""
    handler, level = logging.StreamHandler(), logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def progress() -> Progress:
    """A reporter of progress on standard error, for work that takes long."""
    return Progress(lambda line: print(line, file=sys.stderr), verbose=False, every_seconds=2)


def _project_folder(arguments: Namespace) -> Path:
    """The folder of the devices file, or else the working folder."""
    if arguments.config:
        return as_path(arguments.config).absolute().parent
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).exists():
            return folder
    return here


def settings_of(arguments: Namespace) -> Settings:
    """The settings from the devices file, with the options that override them."""
    folder = _project_folder(arguments)
    path = as_path(arguments.config) if arguments.config else None
    sdk = getattr(arguments, "sdk", None)
    require_hardware = getattr(arguments, "require_hardware", False)
    return Settings(path, folder, sdk, require_hardware)


class _Plugins(pluggy.PluginManager):
    """A plugin manager that, like pytest's, takes a function as a hook by its name alone."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if not name.startswith("pytest_qnn_"):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


def _hooks(settings: Settings) -> Any:
    """The hooks of installed pytest plugins that depend on this one, and of the conftest.py beside devices.toml."""
    manager = _Plugins("pytest")
    manager.add_hookspecs(hooks)
    for entry in importlib.metadata.entry_points(group="pytest11"):
        if _depends_on_this_plugin(entry):
            manager.register(entry.load(), entry.name)
    conftest = settings.folder / "conftest.py"
    try:
        if conftest.is_file() and b"pytest_qnn_" in conftest.read_bytes():
            manager.register(_import_conftest(conftest))
        manager.check_pending()
    except Exception as error:
        raise UsageError(f"The hooks in {conftest} cannot be loaded: {error!r}.") from None
    return manager.hook


def _depends_on_this_plugin(entry: importlib.metadata.EntryPoint) -> bool:
    if not entry.dist:
        return False
    return any(re.match(r"pytest[-_]qnnval\b", requirement) for requirement in entry.dist.requires or ())


def _import_conftest(path: Path) -> ModuleType:
    """Import a conftest.py as pytest would, so that it can import the modules beside it."""
    spec = importlib.util.spec_from_file_location("conftest", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules["conftest"] = module
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def new_run_folder(arguments: Namespace) -> Path:
    """The path for a new run's record and evidence, inside the results folder."""
    if arguments.results:
        return as_path(arguments.results).absolute() / new_run_name()
    return _project_folder(arguments) / DEFAULT_RESULTS / new_run_name()


@contextmanager
def refusals_recorded(arguments: Namespace) -> Iterator[None]:
    """Leave a record of a checking command that ends in a usage error.

    Once such a command has begun, it keeps errors in its own record. So those that get here came before it began.
    """
    try:
        yield
    except UsageError as error:
        if arguments.command in _CHECKING_COMMANDS:
            leave_refusal(new_run_folder(arguments), Path.cwd(), str(error))
        raise


@contextmanager
def open_session(arguments: Namespace) -> Iterator[Session]:
    """A session for a command, whose devices are closed and whose scratch folder is removed after the block."""
    settings = settings_of(arguments)
    keep_golden = getattr(arguments, "keep_golden", False)
    folder = new_run_folder(arguments)
    try:
        with progress() as tell, closing(Session(settings, _hooks(settings), folder, tell, keep_golden)) as session:
            yield session
    finally:
        remove_scratch(folder)


def only_group(settings: Settings, arguments: Namespace) -> DeviceGroup:
    """The selected device or pool, for a command that cannot work with several."""
    groups = settings.select(arguments.device or ())
    if len(groups) > 1:
        names = ", ".join(group.name for group in groups)
        raise UsageError(f"qnnval {arguments.command} works with one device. Pick one of {names} with --device.")
    return groups[0]


def on_each_device(
    arguments: Namespace, subject: str, work: Work, *, just_one: bool = False, needs_device: bool = True
) -> Verdict:
    """Do `work` on each selected device, print and record what it finds, and return the run's verdict.

    `subject` is the file that the command is about, which names its entries in the record.
    """
    name = valid_text(f"{COMMAND_PREFIX}{arguments.command} {Path(subject).name}")
    with open_session(arguments) as session:
        if not needs_device:
            groups = [DeviceGroup("host", ())]
        elif just_one:
            groups = [only_group(session.settings, arguments)]
        else:
            groups = session.settings.select(arguments.device or ())
        kept = RunRecord(session.run_folder, new_record(Path.cwd()))
        kept.record.deselected = []
        kept.record.narrowed_by = []
        for group in groups:
            test_run = TestRun(session, group, name, [Path.cwd()])
            kept.begin(account.lost(test_run.entry()))  # which stands if the process is killed
            entry = _entry_of_work(test_run, work)
            kept.put(entry)
            _print_results(entry.checks, arguments)
    return _conclude(kept, RunStory(is_gated=gate.is_on(session.settings)), arguments)


def _entry_of_work(test_run: TestRun, work: Work) -> Entry:
    """Do a command's work on one device, and release that. An error goes into the entry, and is not raised."""
    verdict = None
    with closing(test_run), suppress(QnnvalError), test_run.noting_errors():
        try:
            verdict = work(CommandBench(test_run))
        except EmulatorLimit as error:  # what has passed so far does not make up for the rest
            test_run.note_error(error)
            verdict = worst(result.verdict for result in test_run.results if result.asserted)
    return test_run.entry(verdict)


def _conclude(kept: RunRecord, story: RunStory, arguments: Namespace) -> Verdict:
    """Finish and write the record, and print the end of the command's output."""
    record = kept.record
    account.take_ending(record, story)
    account.conclude(record, story)
    kept.finish()
    _print_results(record.findings, arguments)
    if arguments.json:
        print_json(record)
    elif record.verdict is not Verdict.ERROR:
        print(*unneeded_waivers(record), f"record: {kept.path}", sep="\n")
    return record.verdict


def _print_results(results: Sequence[Result], arguments: Namespace) -> None:
    for result in results:
        if isinstance(result, Problem):
            print(f"qnnval: {result.verdict.label.lower()}: {result.summary}", file=sys.stderr)
        elif not arguments.json:
            print(result)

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
from typing import Any

import msgspec
import pluggy

from .. import hooks
from ..config.runs import DEFAULT_RESULTS, new_run_name
from ..config.settings import FILE_NAME, DeviceGroup, Settings
from ..errors import EmulatorLimit, QnnvalError, UsageError, Verdict, worst
from ..host.command_log import logger
from ..host.files import as_path
from ..records.record import COMMAND_PREFIX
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


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode())


@contextmanager
def command_log_shown() -> Iterator[None]:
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
    return Progress(lambda line: print(line, file=sys.stderr), verbose=False, every_seconds=2)


def _project_folder(arguments: Namespace) -> Path:
    """The folder of the devices file, or else the working folder."""
    if arguments.config:
        return as_path(arguments.config).absolute().parent
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / FILE_NAME).exists()), here)


def settings_of(arguments: Namespace) -> Settings:
    folder = _project_folder(arguments)
    path = as_path(arguments.config) if arguments.config else None
    return Settings(path, folder, getattr(arguments, "sdk", None), getattr(arguments, "require_hardware", False))


class _Plugins(pluggy.PluginManager):
    """Like pytest's, it takes a function as a hook by its name alone."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if not name.startswith("pytest_qnn_"):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


def _hooks(settings: Settings) -> Any:
    """From installed pytest plugins that depend on this one, and from the conftest.py beside devices.toml."""
    manager = _Plugins("pytest")
    manager.add_hookspecs(hooks)
    for entry in importlib.metadata.entry_points(group="pytest11"):
        if entry.dist and any(re.match(r"pytest[-_]qnnval\b", need) for need in entry.dist.requires or ()):
            manager.register(entry.load(), entry.name)
    conftest = settings.folder / "conftest.py"
    try:
        if conftest.is_file() and b"pytest_qnn_" in conftest.read_bytes():
            spec = importlib.util.spec_from_file_location("conftest", conftest)
            assert spec
            assert spec.loader
            module = sys.modules["conftest"] = importlib.util.module_from_spec(spec)
            sys.path.insert(0, str(conftest.parent))
            spec.loader.exec_module(module)
            manager.register(module)
        manager.check_pending()
    except Exception as error:
        raise UsageError(f"The hooks in {conftest} cannot be loaded: {error!r}.") from None
    return manager.hook


def new_run_folder(arguments: Namespace) -> Path:
    if arguments.results:
        return as_path(arguments.results).absolute() / new_run_name()
    return _project_folder(arguments) / DEFAULT_RESULTS / new_run_name()


@contextmanager
def refusals_recorded(arguments: Namespace) -> Iterator[None]:
    """Around a command. One that checks binaries keeps its own errors in its record, so these came before it began."""
    try:
        yield
    except UsageError as error:
        if arguments.command in _CHECKING_COMMANDS:
            leave_refusal(new_run_folder(arguments), Path.cwd(), str(error))
        raise


@contextmanager
def open_session(arguments: Namespace) -> Iterator[Session]:
    settings = settings_of(arguments)
    keep_golden = getattr(arguments, "keep_golden", False)
    folder = new_run_folder(arguments)
    try:
        with progress() as tell, closing(Session(settings, _hooks(settings), folder, tell, keep_golden)) as session:
            yield session
    finally:
        remove_scratch(folder)


def only_group(settings: Settings, arguments: Namespace) -> DeviceGroup:
    groups = settings.select(arguments.device or ())
    if len(groups) > 1:
        names = ", ".join(group.name for group in groups)
        raise UsageError(f"qnnval {arguments.command} works with one device. Pick one of {names} with --device.")
    return groups[0]


def on_each_device(
    arguments: Namespace,
    subject: str,
    work: Callable[[CommandBench], Verdict | None],
    just_one: bool = False,
    needs_device: bool = True,
) -> Verdict:
    """Do `work` on each selected device, and print and record what it finds. It may return the verdict to exit with."""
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
            kept.begin(account.lost(test_run.entry()))
            verdict = None
            with closing(test_run), suppress(QnnvalError), test_run.noting_errors():
                try:
                    verdict = work(CommandBench(test_run))
                except EmulatorLimit as error:  # what has passed so far does not make up for the rest
                    test_run.note_error(error)
                    verdict = worst(result.verdict for result in test_run.results if result.asserted)
            entry = test_run.entry(verdict)
            kept.put(entry)
            _print_results(entry.checks, arguments)
    record, story = kept.record, RunStory(gate.is_on(session.settings))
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

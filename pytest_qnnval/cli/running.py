"""What the commands share: settings, hooks, and a recorded run on each selected device."""

import importlib.metadata
import importlib.util
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import pluggy

from .. import hooks
from ..config.runs import DEFAULT_RESULTS, new_run_name
from ..config.settings import FILE_NAME, DeviceGroup, Settings
from ..errors import QnnvalError, UsageError, Verdict, worst
from ..host.command_log import logger
from ..host.files import as_path
from ..records.lookup import COMMAND_PREFIX
from ..records.recorder import new_record, valid_text
from ..records.results import Problem
from ..records.waivers import unneeded_waivers
from ..reports.progress import Progress
from ..session.account import RunAccount
from ..session.command_bench import CommandBench
from ..session.session import Session, remove_scratch
from ..session.test_run import TestRun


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


def settings_of(arguments: Namespace) -> Settings:
    here = Path.cwd()
    folder = next((folder for folder in (here, *here.parents) if (folder / FILE_NAME).exists()), here)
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


def new_run_folder(arguments: Namespace, settings: Settings) -> Path:
    results = as_path(arguments.results).absolute() if arguments.results else settings.folder / DEFAULT_RESULTS
    return results / new_run_name()


@contextmanager
def open_session(arguments: Namespace) -> Iterator[Session]:
    settings = settings_of(arguments)
    keep_golden = getattr(arguments, "keep_golden", False)
    folder = new_run_folder(arguments, settings)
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
    verdicts = []
    with open_session(arguments) as session:
        if not needs_device:
            groups = [DeviceGroup("host", ())]
        else:
            groups = (
                [only_group(session.settings, arguments)]
                if just_one
                else session.settings.select(arguments.device or ())
            )
        account = RunAccount(session.run_folder, new_record(Path.cwd()))
        name = valid_text(f"{COMMAND_PREFIX}{arguments.command} {Path(subject).name}")
        for group in groups:
            test_run = TestRun(session, group, name, [Path.cwd()])
            verdict = None
            try:
                with suppress(QnnvalError), test_run.noting_errors():
                    verdict = work(CommandBench(test_run))
            finally:
                test_run.close()
            account.put(entry := test_run.entry(verdict))
            verdicts.append(entry.verdict)
            for check in entry.checks:
                if isinstance(check, Problem):
                    print(f"qnnval: {check.verdict.label.lower()}: {check.summary}", file=sys.stderr)
                elif not arguments.json:
                    print(check)
    account.record.complete = True
    account.finish()
    if arguments.json:
        print_json(account.record)
    elif worst(verdicts) is not Verdict.ERROR:
        print(*unneeded_waivers(account.record), f"record: {account.path}", sep="\n")
    return worst(verdicts)

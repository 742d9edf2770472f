"""The object behind `qnn`, opened without pytest, and ways to look into it."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pluggy

from pytest_qnnval import hooks
from pytest_qnnval.config.runs import new_run_name
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.session.bench import Bench
from pytest_qnnval.session.session import Session
from pytest_qnnval.session.test_run import TestRun

hookimpl = pluggy.HookimplMarker("pytest")
TIMED = '[devices.timed]\ntransport = "local"\nsoc = "SA8650"\nlatency = "measured"\n'


@contextmanager
def open_bench(folder, devices=None, device=None, plugin=None, sdk=None, **options):
    if devices is not None:
        (folder / "devices.toml").write_text(devices)
    manager = pluggy.PluginManager("pytest")
    manager.add_hookspecs(hooks)
    if plugin:
        manager.register(plugin)
    settings = Settings(None, folder, sdk and str(sdk))
    progress = []

    def note(line):
        progress.append(line)
        bench.on_progress(line)

    session = Session(settings, manager.hook, folder / "results" / new_run_name(), note, **options)
    test_run = TestRun(session, settings.select([device] if device else [])[0], "a test", [folder])
    bench = Bench(test_run)
    bench.progress, bench.test_run, bench.on_progress = progress, test_run, lambda line: None
    try:
        yield bench
    finally:
        test_run.close()
        session.close()


class Intercept:
    """A plugin that passes each launch of the real runner through `change(job, launch)`, where launch() runs it."""

    def __init__(self, change=lambda job, launch: launch()):
        self.jobs = []
        self._change = change

    @hookimpl
    def pytest_qnn_runner(self, default):
        def launch(job):
            self.jobs.append(job)
            return self._change(job, lambda **changes: default.launch(replace(job, **changes)))

        return SimpleNamespace(name=default.name, launch=launch)

    def runs_of(self, label):
        return sum(job.program.label == label for job in self.jobs)


def target_of(qnn):
    """The target behind a device with a shell, which this takes the lease on."""
    assert qnn.device
    return qnn.test_run.handle.target


def executor_of(qnn, binary):
    context = qnn.test_run.context
    return context.executor(context.load(binary))

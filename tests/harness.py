"""Driving the library and the command line from tests."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pluggy

from pytest_qnnval import hooks
from pytest_qnnval.bench.bench import Bench
from pytest_qnnval.bench.lab import Lab
from pytest_qnnval.bench.visit import Visit
from pytest_qnnval.config.runs import new_run_name
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.records.lookup import find_record
from pytest_qnnval.records.record import read_record

hookimpl = pluggy.HookimplMarker("pytest")
TIMED = '[devices.timed]\ntransport = "local"\nsoc = "SA8650"\nlatency = "measured"\n'
PATIENCE = 240  # seconds; only a test that is failing waits this long, however slow the machine
QUICK = {"launches": 6, "samples": 20}


@dataclass
class Output:
    status: int
    out: str
    err: str

    def refusal(self, status=2):
        """The one paragraph of an error."""
        lines = [line for line in self.err.splitlines() if not line.startswith("[qnn]")]
        assert (self.status, len(lines)) == (status, 1), self
        return lines[0]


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
    lab = Lab(settings, manager.hook, folder / "results" / new_run_name(), progress.append, **options)
    visit = Visit(lab, settings.select([device] if device else [])[0], "a test", [folder])
    bench = Bench(visit)
    bench.progress, bench.visit = progress, visit
    try:
        yield bench
    finally:
        visit.close()
        lab.close()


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


def last_record(folder):
    return read_record(find_record(folder / "qnnval-results"))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found

"""The fault sweep for AI Hub: each fault at each request of each scenario, and then a run without one.

A seeded sample runs by default, all of it with QNNVAL_FAULTS=all, and a seeded share with a fraction such as 0.1. A
fault that lasts moves the clock of the deadlines forward, so no run waits for one.
"""

import itertools
import math
import os
import random
import re
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import backoff._sync
import pytest
from qai_hub import public_api_pb2 as pb

from pytest_qnnval import Model, Verdict
from pytest_qnnval.errors import QnnvalError
from pytest_qnnval.host import interrupts
from pytest_qnnval.runners.ai_hub import exchange, service
from testbed import models
from testbed.bench import open_bench
from tests.standin.ai_hub import BOARDS, TOKEN

WANTED = os.environ.get("QNNVAL_FAULTS")
SAMPLE = 3
PLAN = {"launches": 6, "samples": 20}
TRUTH = {"good": Verdict.PASS, "wrong": Verdict.FAIL, "crashing": Verdict.FAIL, "timed": Verdict.PASS}


@dataclass(frozen=True)
class Fault:
    kind: int | str
    """A status, or one of the stand-in's MISHAPS."""
    length: float
    """How many requests in a row it befalls."""

    @property
    def is_survivable(self):
        return self.length < float("inf")


FAULTS = [Fault(kind, 1) for kind in ("504 after", "dropped after", "cut in headers", "cut in body")]
FAULTS += [Fault(429, 9)]  # more than the client itself would bear
FAULTS += [Fault(kind, float("inf")) for kind in (429, 503, "stall")]


class Lab:
    """One scenario, whose every run starts with nothing uploaded and no result known."""

    def __init__(self, hub, folder, scenario, digits, monkeypatch):
        self.hub, self.folder, self.scenario = hub, folder, scenario
        self.skipped_seconds, self.boards = 0, itertools.count()
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(
            exchange, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + self.skipped_seconds)
        )
        monkeypatch.setattr(exchange, "_SHORTEST_PAUSE", 0)
        monkeypatch.setattr(exchange, "_TICK_SECONDS", 0.005)
        monkeypatch.setattr(backoff._sync, "time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setattr(service, "_FIRST_POLL_SECONDS", 0)
        self._remember_results()
        with open_bench(folder, hub.table(), "hub") as qnn:
            self.baseline, model = qnn.build(digits, layers=False), digits
            if scenario == "wrong":
                model = Model(models.edited_digits("wrong.onnx", "/down/down.0/Conv"), inputs=digits.inputs)
            self.candidate, self.inputs = qnn.build(model, p=6, layers=False), digits.inputs
        if scenario == "crashing":
            hub.state = lambda job: "P=6" in job.name and pb.JOB_STATE_FAILED

    def _remember_results(self):
        """The emulator runs each job once. A job is seen to run at its first poll, and has ended at its second."""
        hub, run, status, known, polled = self.hub, self.hub._run, self.hub._status, {}, set()
        lock = threading.Lock()

        def remembered(job):
            key = (hub.blobs[job.model.model_id], hub.blobs[job.dataset.dataset_id], job.options)
            with lock:
                if key not in known:
                    known[key] = (run(job), hub.blobs.get(job.inference_job_id))
            result, hub.blobs[job.inference_job_id] = known[key]
            return pb.InferenceJobResult(output_dataset_id=job.inference_job_id, detail=result.detail)

        def in_two_polls(name):
            if name not in polled:
                polled.add(name)
                return pb.Job(inference_job=pb.InferenceJob(job_state=pb.JOB_STATE_RUNNING_INFERENCE))
            if name in hub._results:
                hub._results[name].result()
            return status(name)

        hub._run, hub._status = remembered, in_two_polls

    def start_afresh(self):
        """Results are kept by board, so a new board has none."""
        self.hub.blobs.clear()
        self._monkeypatch.setitem(BOARDS, "SA8775P ADP", ["soc-model:52", f"serial:{next(self.boards)}"])

    def plant(self, fault, place):
        """Gives the list of the requests that it has befallen."""
        numbers, befallen = itertools.count(), []

        def strike(method, path):
            if not place <= next(numbers) < place + fault.length:
                return None
            befallen.append(f"{method} {path}")
            if not fault.is_survivable and fault.kind in (429, "stall"):
                self.skipped_seconds += 500 if fault.kind == "stall" else 100
            return fault.kind

        setattr(self.hub, "refuse" if isinstance(fault.kind, int) else "mishap", strike)
        return befallen

    def _check(self, qnn):
        if self.scenario == "timed":
            return qnn.assert_latency(self.candidate, median_ms=5000, plan=PLAN)
        return qnn.assert_bit_accurate(self.candidate, baseline=self.baseline, inputs=self.inputs, layers=False)

    def run(self):
        """The verdict of one run, which has been held to all that does not depend on the fault."""
        hub, frames, skipped = self.hub, [], self.skipped_seconds
        hub.requests.clear()
        hub.jobs.clear()
        hub.thaw.clear()
        with open_bench(self.folder, hub.table(), "hub") as qnn:
            try:
                verdict = self._check(qnn).verdict
            except QnnvalError as error:
                verdict, frames = error.verdict, [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            requests, events = len(hub.requests), "\n".join(qnn.test_run.session.take_events())
            assert TOKEN not in repr([frame.f_locals for frame in frames]) + events
            hub.thaw.set()
            for thread in threading.enumerate():
                if isinstance(thread, interrupts.Task):
                    assert thread.done.wait(20), "a call goes on after its deadline"
        # When one job's stall moves the clock, the requests of the jobs beside it may already be on their way.
        on_their_way = PLAN["launches"] - 1 if self.scenario == "timed" and self.skipped_seconds > skipped else 0
        assert len(hub.requests) <= requests + on_their_way, "a request was made after the run had ended"
        unnamed = set(hub.jobs) - set(re.findall(r"/jobs/(j\d+)", events))
        assert len(unnamed) <= sum(map(int, re.findall(r"no clear answer to (\d+)", events))), "a job is unknown"
        hub.refuse = hub.mishap = lambda method, path: None
        return verdict


def wanted_among(cases, seed):
    if WANTED == "all":
        return cases
    count = math.ceil(float(WANTED) * len(cases)) if WANTED else SAMPLE
    return random.Random(seed).sample(cases, count)


@pytest.mark.parametrize("scenario", TRUTH)
def test_no_fault_gives_a_false_verdict_or_spoils_the_next_run(hub, tmp_path, digits, monkeypatch, scenario):
    lab, truth = Lab(hub, tmp_path, scenario, digits, monkeypatch), TRUTH[scenario]
    for _ in range(2):  # the second also looks for the uploads of the first, as all later ones do
        lab.start_afresh()
        assert lab.run() is truth
    requests = len(hub.requests)
    cases = wanted_among(list(itertools.product(range(requests), FAULTS)), seed=scenario)
    verdicts = Counter()
    for place, fault in cases:
        lab.start_afresh()
        befallen = lab.plant(fault, place)
        try:
            verdict = lab.run()
            assert befallen
            assert verdict is truth or (verdict is Verdict.INFRASTRUCTURE and not fault.is_survivable)
            assert lab.run() is truth
        except AssertionError as error:
            error.add_note(f"{fault} at request {place}: {befallen[:1]}")
            raise
        verdicts[verdict.value] += 1
    print(f"{scenario}: {requests} requests, {len(cases)} faults, {dict(verdicts)}")

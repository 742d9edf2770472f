"""Rate limits and outages, on the real clock."""

import os
import threading
import time
from pathlib import Path

import pytest
import qai_hub
from qai_hub import public_api_pb2 as pb
from qai_hub.util import session

from pytest_qnnval import InfrastructureError, UsageError
from pytest_qnnval.host import interrupts
from pytest_qnnval.runners.ai_hub import exchange
from tests.standin.ai_hub import TOKEN


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(exchange, "SHORTEST_SECONDS", 0.2)


def printed(raised):
    return str(raised.getrepr(showlocals=True, funcargs=True, truncate_locals=False, truncate_args=False))


def wait_for_abandoned_calls():
    for thread in threading.enumerate():
        if isinstance(thread, interrupts.Task):
            assert thread.done.wait(20)


def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(hub, qnn, digits):
    asked_at = []

    def refuse(method, path):
        if (method, path) != ("POST", "/api/v1/jobs/"):
            return None
        asked_at.append(time.monotonic())
        return len(asked_at) == 1 and 429

    hub.refuse, hub.retry_after = refuse, 1
    qnn.run(qnn.build(digits, layers=False))
    assert (asked_at[1] - asked_at[0] >= 1, len(hub.jobs)) == (True, 1)
    assert any("waiting out AI Hub's rate limit, to submit" in line for line in qnn.progress)


@pytest.mark.parametrize(("retry_after", "words"), [(None, "It has done so for"), (3600, "a pause of 3600 s")])
def test_a_rate_limit_that_outlasts_the_lease_timeout(hub, bench, hasty, retry_after, words):
    hub.refuse, hub.retry_after = lambda method, path: 429, retry_after
    with pytest.raises(InfrastructureError, match=f"limiting the rate.*{words}"):
        _ = bench(hub.table(lease_timeout=0.3), "hub").device


def test_retries_end_at_the_deadline(hub, bench, hasty, monkeypatch):
    monkeypatch.setattr(session, "BACKOFF_FACTOR", 0.2)
    hub.refuse = lambda method, path: 503
    with pytest.raises(InfrastructureError, match="Could not list the hosted devices"):
        _ = bench(hub.table(timeout=0.5), "hub").device
    wait_for_abandoned_calls()
    assert len(hub.requests) <= 2


def test_a_stall_ends_at_the_jobs_deadline_and_printing_it_asks_nothing(hub, bench, digits, hasty):
    hub.state = lambda job: pb.JOB_STATE_CREATED
    hub.mishap = lambda method, path: method == "GET" and "/jobs/" in path and "stall"
    qnn = bench(hub.table(lease_timeout=0.5), "hub")
    with pytest.raises(InfrastructureError, match=r"follow the job .* did not answer within [01] s") as raised:
        qnn.run(qnn.build(digits, layers=False))
    earlier = list(hub.requests)
    assert TOKEN not in printed(raised)
    hub.thaw.set()
    wait_for_abandoned_calls()
    assert hub.requests == earlier


def test_jobs_that_wait_for_one_upload_share_its_deadline(hub, bench, digits, hasty):
    hub.mishap = lambda method, path: "/models/" in path and "stall"
    qnn = bench(hub.table(timeout=0.5), "hub")
    with pytest.raises(InfrastructureError, match=r"Could not upload .* did not answer"):
        qnn.measure(qnn.build(digits, layers=False))
    assert sum("/models/" in path for _, path in hub.requests) == 1


@pytest.mark.parametrize("in_file", [False, True])
def test_a_token_that_is_refused_for_its_spelling_is_not_printed(hub, bench, in_file):
    text = f"[api]\napi_token = {TOKEN} x\napi_url = {hub.url}\nweb_url = {hub.url}\n"
    Path(os.environ["QAIHUB_CLIENT_INI"]).write_text(text)
    del text
    with pytest.raises(UsageError, match="has spaces") as raised:
        _ = bench(hub.table(token=None if in_file else f"{TOKEN} x"), "hub").device
    assert TOKEN not in printed(raised)


def test_another_user_of_the_client_keeps_its_retries(hub, qnn):
    assert qnn.device
    hub.requests.clear()
    hub.refuse = lambda method, path: 429
    with pytest.raises(qai_hub.InternalError):
        qai_hub.Client(qai_hub.client.ClientConfig(TOKEN, hub.url, hub.url)).get_devices()
    assert len(hub.requests) == 1 + session.MAX_RETRIES

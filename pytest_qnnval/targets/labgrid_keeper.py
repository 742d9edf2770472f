"""A process that holds a labgrid place until its input ends, so that a killed holder still gives the place back."""

import json
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any


def _say(**fields: Any) -> None:
    print(json.dumps(fields), file=sys.__stdout__, flush=True)


def keep(name: str) -> None:
    """Acquire a place, say what its network services are, and hold it until the input ends. Or say who has it."""
    from labgrid.remote.client import start_session

    arguments = Namespace(place=name, allow_unmatched=False, kick=False)
    coordinator = os.environ.get("LG_COORDINATOR", "127.0.0.1:20408")
    session = start_session(coordinator, extra={"args": arguments, "env": None})
    try:
        session.loop.run_until_complete(session.acquire())
    except Exception:
        session.loop.run_until_complete(session.sync_with_coordinator())
        holder = session.get_place(name).acquired
        if holder:
            _say(holder=holder)
            return
        raise
    try:
        resources = session.get_target_resources(session.get_place(name)).values()
        _say(services=[resource.args for resource in resources if resource.cls == "NetworkService"])
        sys.stdin.read()
    finally:
        session.loop.run_until_complete(session.release())


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        try:
            keep(sys.argv[1])
        except Exception as error:
            _say(error=" ".join(str(error).split()) or repr(error))
    os._exit(0)  # gRPC's threads would keep the process alive

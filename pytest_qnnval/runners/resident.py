"""The built-in runner as a process that keeps its binary loaded, so that a step of a loop costs one round trip."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..errors import LinkError
from ..targets.deployment import Deployment
from ..targets.shipment import chunks
from .process import require_good_end, start_process
from .protocol import Job


@dataclass(frozen=True)
class Answer:
    """The result of one step: each output's bytes by name, and the build id of the runtime that made them."""

    tensors: dict[str, bytes]
    runtime_build: str


class ResidentProcess:
    """A worker that stays running on the target, and runs one graph for each request.

    This side knows which tensors the worker holds, and sends no input that is there already.
    """

    def __init__(self, job: Job, there: Deployment, command: list[str], request: dict[str, object]) -> None:
        self._job = job
        self._mark = f"step-{secrets.token_hex(8)}"
        texts = {"request.json": json.dumps({**request, "action": "stay_loaded", "mark": self._mark})}
        self._running = start_process(job, there, command, texts, talks=True)
        # For each graph, the SHA-256 of each tensor of its latest step. An input's file is named by its SHA-256.
        self._held_inputs: dict[str, dict[str, str]] = {}
        self._held_outputs: dict[str, dict[str, str]] = {}

    def step(self, program: Program, input_set: InputSet) -> Answer:
        """Run a graph on one input, and wait for all of its outputs."""
        specs = program.graph.outputs
        input_bytes = sum(spec.nbytes for spec in program.graph.inputs)
        output_bytes = sum(spec.nbytes for spec in specs)
        self._running.wait_for_start()
        self._running.say(self._request(program, input_set))
        timeout = self._job.target.shell.transfer_timeout(input_bytes + output_bytes)
        said = self._running.hear(output_bytes, self._mark, timeout)
        if said is None:
            require_good_end(replace(self._job, program=program), self._running.wait(0), timeout)
            raise LinkError("the runner ended without an answer, so its link to this host must have closed")
        tensors, start = {}, 0
        for spec in specs:
            tensors[spec.name] = said[start : start + spec.nbytes]
            start += spec.nbytes
        graph = program.graph.name
        self._held_inputs[graph] = {name: file.name for name, file in input_set.files.items()}
        self._held_outputs[graph] = {name: hashlib.sha256(data).hexdigest() for name, data in tensors.items()}
        ending = said[output_bytes:].decode(errors="replace")
        return Answer(tensors, ending.removeprefix(self._mark).strip())

    def _request(self, program: Program, input_set: InputSet) -> Iterator[bytes]:
        """The bytes that ask for a step: a line of JSON, and then the inputs that the worker lacks.

        An input is left as it is if it has not changed, copied on the target if it is an earlier output, or else sent.
        """
        sources = {}
        for graph, digests in self._held_outputs.items():
            sources.update({digest: (graph, name) for name, digest in digests.items()})
        held = self._held_inputs.get(program.graph.name, {})
        sent: dict[str, Path] = {}
        copied = {}
        for name, file in input_set.files.items():
            if held.get(name) == file.name:
                continue
            if file.name in sources:
                copied[name] = sources[file.name]
            else:
                sent[name] = file
        step = {
            "graph": program.graph.name,
            "sent": {name: file.stat().st_size for name, file in sent.items()},
            "copied": copied,
            "outputs": [spec.name for spec in program.graph.outputs],
        }
        yield json.dumps(step).encode() + b"\n"
        for file in sent.values():
            yield from chunks(file)

    def finish(self) -> str:
        """Let the process free what it holds, and give its log."""
        self.stop()
        timeout = self._job.target.shell.timeout
        ended = self._running.wait(timeout)
        require_good_end(self._job, ended, timeout)
        return ended.log

    def stop(self) -> None:
        """Tell the process to end, without waiting for it."""
        self._running.stop()

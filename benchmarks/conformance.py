"""Do we validate whatever the QNN provider runs? It tries ONNX's own operator tests on both.

python -m benchmarks.conformance [PATTERN...] [--failed] [--untried] tries only some, and counts the rest as they
last came out. --together N is several times as fast, and misses a fault that only a model of one op shows.
"""

import argparse
import ctypes
import json
import pickle
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import onnx
import onnxruntime_qnn
import platformdirs

from pytest_qnnval.host import child
from pytest_qnnval.host.cache import key_of
from pytest_qnnval.host.parallel import cores
from testbed import operator_cases
from testbed.bench import open_bench
from testbed.forks import forking_onnx_workers, in_fork

from .graphs import own_device

KEPT = platformdirs.user_cache_path("qnnval") / "conformance"
PASSED, PASSED_TOGETHER, FAILED, UNTRIED = "passed", "passed together", "failed", "untried"


def all_cases():
    """Kept, since ONNX takes ten seconds to make them."""
    file = KEPT / f"cases-{onnx.__version__}.pickle"
    if not file.exists():
        file.write_bytes(pickle.dumps(operator_cases.collect()))
    return pickle.loads(file.read_bytes())


def widest_first(cases):
    """One case for each set of ops, then a second, and so on. A run that is cut short has then tried every op."""
    seen, turns = Counter(), {}
    for case in random.Random(0).sample(cases, len(cases)):
        if not verdict_file(case).exists() or provider_verdict(case) == operator_cases.RIGHT:
            ops = frozenset(node.op_type for node in onnx.ModelProto.FromString(case.model).graph.node)
            seen[ops] += 1
            turns[case.name] = seen[ops]
    return sorted(cases, key=lambda case: turns.get(case.name, 0))


def load_provider():
    operator_cases.provider_devices()
    ctypes.CDLL(onnxruntime_qnn.get_qnn_htp_path())


def verdict_file(case):
    return KEPT / "provider" / key_of(case.digest, operator_cases.PROVIDER_VERSIONS)


def provider_verdict(case):
    file = verdict_file(case)
    if not file.exists():
        file.write_text(in_fork(operator_cases.ask_provider, case))
    return file.read_text()


def prepare_worker(folder):
    own_device(folder)
    for library in (onnxruntime_qnn.get_qnn_htp_path(), onnxruntime_qnn.get_library_path()):
        ctypes.CDLL(library)
    child.run_program = forking_onnx_workers(child.run_program)


def outcome_file(case):
    return KEPT / "outcomes" / key_of(case.name, case.digest, operator_cases.PROVIDER_VERSIONS)


def last_outcome(case):
    file = outcome_file(case)
    return json.loads(file.read_text()) if file.exists() else {"outcome": UNTRIED}


def note(case, outcome, text):
    outcome_file(case).write_text(json.dumps({"outcome": outcome, "note": text}))


def try_alone(case):
    with tempfile.TemporaryDirectory() as name, open_bench(Path(name)) as qnn:
        try:
            note(case, PASSED, operator_cases.try_case(qnn, case, Path(name)).summary)
        except Exception as error:  # a traceback is a failure too
            note(case, FAILED, text := f"{type(error).__name__}: {' '.join(str(error).split())[:900]}")
            print(f"{case.name}: {text}", flush=True)


def try_group(cases):
    """Try cases side by side. Only a case that is tried alone can fail."""
    if len(cases) == 1:
        try_alone(cases[0])
        return
    with tempfile.TemporaryDirectory() as name, open_bench(Path(name)) as qnn:
        passed, suspects = operator_cases.try_together(qnn, cases, Path(name))
    for case in passed:
        note(case, PASSED_TOGETHER, f"one of {len(cases)}")
    for case in suspects:
        try_alone(case)
    rest = [case for case in cases if case.name not in {each.name for each in (*passed, *suspects)}]
    if len(rest) == len(cases):
        try_group(rest[: len(rest) // 2])
        try_group(rest[len(rest) // 2 :])
    elif rest:
        try_group(rest)


def groups_of(cases, size):
    """Only cases of the same opsets can share a model. Each group is given as soon as it is full."""
    filling = {}
    for case in cases:
        filling.setdefault(case.opsets, []).append(case)
        if len(filling[case.opsets]) == size:
            yield filling.pop(case.opsets)
    yield from filling.values()


def try_all(cases, workers, together):
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, initializer=load_provider) as provider,
        ProcessPoolExecutor(workers, initializer=prepare_worker, initargs=(folder,)) as ours,
    ):
        verdicts = zip(cases, provider.map(provider_verdict, cases), strict=True)
        due = (case for case, verdict in verdicts if verdict == operator_cases.RIGHT)
        trials = [ours.submit(try_group, group) for group in groups_of(due, together)]
        for trial in trials:
            trial.result()


def summarize(cases, total):
    verdicts = {case.name: verdict_file(case).read_text() for case in cases if verdict_file(case).exists()}
    due = [case for case in cases if verdicts.get(case.name) == operator_cases.RIGHT]
    outcomes = {case.name: last_outcome(case)["outcome"] for case in due}
    print(f"{total} cases, {len(cases)} of them of plain tensors")
    print(f"the provider ({operator_cases.PROVIDER_VERSIONS}): {dict(Counter(verdicts.values()))}")
    print(f"of those that it runs rightly: {dict(Counter(outcomes.values()))}")
    print("failed:", " ".join(name for name, outcome in outcomes.items() if outcome == FAILED) or "none")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, such as 'test_conv*'")
    parser.add_argument("--failed", action="append_const", dest="last", const=FAILED, help="those that last failed")
    parser.add_argument("--untried", action="append_const", dest="last", const=UNTRIED, help="those never tried")
    parser.add_argument(
        "--grouped", action="append_const", dest="last", const=PASSED_TOGETHER, help="those that last passed together"
    )
    parser.add_argument("--together", type=int, default=1, metavar="N", help="put N cases side by side in one model")
    parser.add_argument("--workers", type=int, default=cores())
    options = parser.parse_args(arguments)
    for shelf in ("provider", "outcomes"):
        (KEPT / shelf).mkdir(parents=True, exist_ok=True)
    everything = all_cases()
    cases = [case for case in everything.values() if case]
    chosen = [case for case in cases if any(fnmatchcase(case.name, pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error("no case has such a name")
    if options.last:
        chosen = [case for case in chosen if last_outcome(case)["outcome"] in options.last]
    if options.together == 1:
        chosen = widest_first(chosen)
    try_all(chosen, options.workers, options.together)
    summarize(cases, len(everything))


if __name__ == "__main__":
    main(sys.argv[1:])

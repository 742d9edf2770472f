"""Can `assert_close` be believed? It judges generated graphs, healthy and with a fault planted in one node.

python -m benchmarks.graphs SEED... tries only those graphs.
"""

import os
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pytest_qnnval import Model
from pytest_qnnval.errors import CheckFailed
from pytest_qnnval.host.parallel import cores
from testbed.bench import open_bench
from testbed.graph_trials import REFUSED, Trial, try_graph
from testbed.graphs import PRECISIONS, generate

COUNT = 200
P_POINT, P_POINT_EVERY = 6, 5


def own_device(folder):
    """The lease on the local device lies in the temporary folder, so each process gets its own."""
    tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=folder)
    os.environ["XDG_CACHE_HOME"] = folder


def is_bit_accurate(qnn, graph):
    try:
        return bool(qnn.assert_bit_accurate(qnn.build(Model(graph.path, inputs=graph.inputs), p=P_POINT)))
    except CheckFailed as error:
        print(f"seed {graph.seed}: {error}")
        return False


def try_seed(seed):
    with tempfile.TemporaryDirectory() as name, open_bench(Path(name)) as qnn:
        graph = generate(name, seed)
        try:
            trial = try_graph(qnn, graph)
            is_due = trial.outcome != REFUSED and seed % P_POINT_EVERY == 0
            return trial, is_bit_accurate(qnn, graph) if is_due else None
        except Exception:
            return Trial(graph, "traceback", traceback.format_exc()), None


def summarize(title, trials):
    planted = [trial.is_fault_named for trial in trials if trial.is_fault_named is not None]
    print(
        f"{title}: {dict(Counter(trial.outcome for trial in trials))}; "
        f"{sum(trial.mapped for trial in trials)} of {sum(trial.layers for trial in trials)} layers mapped, "
        f"beside {sum(trial.within_steps for trial in trials)} inside LSTM and GRU nodes; "
        f"{sum(planted)} of {len(planted)} faults named"
    )


def main(seeds=range(COUNT)):
    trials, equal = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(cores(), initializer=own_device, initargs=(folder,)) as pool,
    ):
        for trial, is_equal in pool.map(try_seed, seeds):
            trials.append(trial)
            equal += [] if is_equal is None else [is_equal]
            if trial.note:
                print(f"seed {trial.graph.seed}, {trial.graph.precision}, {trial.outcome}: {trial.note}", flush=True)
    for precision in PRECISIONS:
        summarize(precision, [trial for trial in trials if trial.graph.precision == precision])
    summarize("all", trials)
    kinds = {kind for trial in trials if trial.outcome != REFUSED for kind in trial.graph.op_types}
    print(f"{len(kinds)} op types built; {sum(equal)} of {len(equal)} bit-accurate at P={P_POINT}")


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(COUNT))

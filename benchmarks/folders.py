"""`qnnval compare` on two equal result folders of 4 GB each, against `cmp`."""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from .timing import QNNVAL, in_turns, run

LAYERS, INPUTS, LAYER_BYTES = 64, 4, 16 << 20


def main():
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        data = [os.urandom(LAYER_BYTES) for _ in range(INPUTS)]  # equal inputs would be a hollow pass, and slower
        for side, number in ((side, number) for side in "ab" for number in range(INPUTS)):
            (result := Path(folder, side, f"Result_{number}")).mkdir(parents=True)
            for layer in range(LAYERS):
                (result / f"layer{layer}.raw").write_bytes(data[number])
        os.sync()

        def ours():
            with subprocess.Popen([QNNVAL, "compare", "a", "b"], cwd=folder, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            peaks.append(usage.ru_maxrss / 1024)

        loop = 'cd a; for file in */*.raw; do cmp "$file" "../b/$file" || exit; done'
        times = in_turns(5, cmp=lambda: run("sh", "-c", loop, cwd=folder), ours=ours)
    theirs, mine = median(times["cmp"]), median(times["ours"])
    print(f"{theirs / mine:.2f}x the speed of cmp ({mine:.2f} s against {theirs:.2f} s), in {max(peaks):.0f} MB")

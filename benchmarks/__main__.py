"""python -m benchmarks [NAME...]: the speed benchmarks, or those that are named."""

import importlib
import sys

SPEED = (
    "startup",
    "folders",
    "scaling",
    "memory",
    "transfer",
    "tunnel",
    "store",
    "rollouts",
    "sweep",
    "alone",
    "commands",
    "history",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or SPEED:
        print(f"== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main()

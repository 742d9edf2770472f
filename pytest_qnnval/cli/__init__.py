"""The `qnnval` command. Nothing heavy is imported until the arguments have been parsed."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from ..errors import QnnvalError, Verdict
from .arguments import parser

EXIT_CODES = {
    Verdict.PASS: 0,
    Verdict.FAIL: 1,
    Verdict.ERROR: 2,
    Verdict.INFRASTRUCTURE: 3,
    Verdict.INCONCLUSIVE: 4,
    Verdict.NOT_JUDGED: 4,
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from . import commands, records
    from .running import command_log_shown, print_json

    try:
        command = getattr(records if hasattr(records, arguments.command) else commands, arguments.command)
        with command_log_shown() if arguments.verbose else nullcontext():
            return EXIT_CODES[command(arguments)]
    except QnnvalError as error:
        if getattr(arguments, "json", False):
            print_json({"verdict": error.verdict, "error": str(error)})
        print(f"qnnval: {error.verdict.label.lower()}: {error}", file=sys.stderr)
        return EXIT_CODES[error.verdict]
    except KeyboardInterrupt:
        print("qnnval: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141

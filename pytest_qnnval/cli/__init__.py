"""The `qnnval` command. Nothing heavy is imported until the arguments have been parsed."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from ..errors import QnnvalError, UsageError
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from ..session.account import exit_status_of_command
    from . import commands, records
    from .running import command_log_shown, print_json, refusals_recorded

    try:
        command = getattr(records if hasattr(records, arguments.command) else commands, arguments.command)
        with command_log_shown() if arguments.verbose else nullcontext(), refusals_recorded(arguments):
            try:
                return exit_status_of_command(command(arguments))
            except MemoryError:
                raise UsageError(
                    f"qnnval {arguments.command} ran out of memory. Use a machine with more, or raise the limit."
                ) from None
    except QnnvalError as error:
        if getattr(arguments, "json", False):
            print_json({"verdict": error.verdict, "error": str(error)})
        print(f"qnnval: {error.verdict.label.lower()}: {error}", file=sys.stderr)
        return exit_status_of_command(error.verdict)
    except KeyboardInterrupt:
        print("qnnval: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141

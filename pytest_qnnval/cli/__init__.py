"""The `qnnval` command. Nothing heavy is imported until the arguments have been parsed."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from ..errors import QnnvalError, UsageError
from .arguments import parser

# As a shell reports a process that the signal has ended.
_STATUS_OF_SIGINT = 130
_STATUS_OF_SIGPIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, by default the process's own arguments, and return its exit status."""
    arguments = parser().parse_args(argv)
    from ..session.account import exit_status_of_command
    from . import commands, records
    from .running import command_log_shown, print_json, refusals_recorded

    try:
        module = records if hasattr(records, arguments.command) else commands
        command = getattr(module, arguments.command)  # each is a function of its own name
        log = command_log_shown() if arguments.verbose else nullcontext()
        with log, refusals_recorded(arguments):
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
        return _STATUS_OF_SIGINT
    except BrokenPipeError:
        # Python flushes standard output as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _STATUS_OF_SIGPIPE

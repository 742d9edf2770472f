"""The testbed's boards for a test, which skips with the reason where they cannot be had."""

from contextlib import ExitStack, contextmanager

from testbed.rigs import boards
from testbed.rigs.boards import Board
from tests.environment import unavailable

__all__ = ["Board", "running_rig"]


@contextmanager
def running_rig():
    with ExitStack() as stack:
        try:
            rig = stack.enter_context(boards.running_rig())
        except boards.NoRig as error:
            unavailable(str(error))
        yield rig

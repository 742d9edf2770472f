"""A real transport whose commands are counted, so that a fault can strike at any one of them.

A step of a binary that stays loaded is no command. The moments during and between steps count as if they were.
"""

import itertools
import time

from pytest_qnnval.targets.connection import _built_in_transport
from testbed.bench import hookimpl

END_MARK = b"-end "
STEP_START, STEP_END = b'{"graph":', b"step-"
DELAYS = (0, 0.02, 0.15)
"""The seconds after which a fault may strike, once it is set off."""


class CountedLink:
    """A plugin. `strikes` has, by a command's number, a function that is given the means to open that command."""

    def __init__(self, strikes):
        self._strikes = strikes
        self._numbers = itertools.count()
        self.commands = 0
        self.in_rollouts = []
        """The numbers that are such moments."""
        self.at_end_of_step = None

    @hookimpl
    def pytest_qnn_transport(self, device):
        return _Transport(_built_in_transport(device), self)

    def open(self, open_command):
        number = next(self._numbers)
        self.commands = number + 1
        strike = self._strikes.get(number)
        return strike(open_command) if strike else open_command()

    def pass_moment(self):
        """A fault has struck before this returns, unless it is one of a reply. That waits for the step's answer."""
        number = next(self._numbers)
        self.commands = number + 1
        self.in_rollouts.append(number)
        if number in self._strikes:
            struck = self._strikes[number](lambda: None)
            self.at_end_of_step = struck.at_end if struck else None
            time.sleep(max(DELAYS) + 0.1)


class _Transport:
    def __init__(self, real, link):
        self._real = real
        self._link = link
        self.close = real.close

    def open(self, command):
        return self._link.open(lambda: _Stepping(self._real.open(command), self._link))


class _Stepping:
    """A channel that passes a moment in the middle of each step's request."""

    def __init__(self, real, link):
        self._real = real
        self._link = link
        self._has_steps = False
        self._has_ended = False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def send(self, data):
        if data.startswith(STEP_START):
            self._has_steps = True
            self._real.send(STEP_START)
            self._link.pass_moment()
        self._real.send(data.removeprefix(STEP_START))

    def receive(self):
        if self._has_ended:
            return b""
        data = self._real.receive()
        at_end = self._link.at_end_of_step
        if not (at_end and self._has_steps and STEP_END in data):
            return data
        self._link.at_end_of_step = None
        self._has_ended = True
        self._real.close_input()
        while self._real.receive():
            pass
        return at_end(data.partition(STEP_END)[0])


class EndingBadly:
    """A channel that works until its command has ended. `at_end` is then given the last output, and gives its own."""

    def __init__(self, real, at_end):
        self._real = real
        self.at_end = at_end
        self._has_ended = False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def receive(self):
        if self._has_ended:
            return b""
        data = self._real.receive()
        if END_MARK not in data:
            return data
        while self._real.receive():
            pass
        self._has_ended = True
        return self.at_end(data.partition(END_MARK)[0])

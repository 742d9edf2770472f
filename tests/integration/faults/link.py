"""A real transport whose commands are counted, so that a fault can strike at any one of them."""

import itertools

from pytest_qnnval.targets.connection import _built_in_transport
from testbed.bench import hookimpl

END_MARK = b"-end "


class CountedLink:
    """A plugin. `strikes` has, by a command's number, a function that is given the means to open that command."""

    def __init__(self, strikes):
        self._strikes = strikes
        self._numbers = itertools.count()
        self.commands = 0

    @hookimpl
    def pytest_qnn_transport(self, device):
        return _Transport(_built_in_transport(device), self)

    def open(self, open_command):
        number = next(self._numbers)
        self.commands = number + 1
        strike = self._strikes.get(number)
        return strike(open_command) if strike else open_command()


class _Transport:
    def __init__(self, real, link):
        self._real = real
        self._link = link
        self.close = real.close

    def open(self, command):
        return self._link.open(lambda: self._real.open(command))


class EndingBadly:
    """A channel that works until its command has ended. `at_end` is then given the last output, and gives its own."""

    def __init__(self, real, at_end):
        self._real = real
        self._at_end = at_end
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
        return self._at_end(data.partition(END_MARK)[0])

"""What can befall a lab at one command. Each fault is given the means to open that command, and gives its channel."""

import os
import shutil
import signal
import threading
import time
from contextlib import suppress

from testbed.bench import open_bench, target_of
from testbed.rigs.boards import Board

from .lab import TIMEOUT
from .link import DELAYS, EndingBadly


class Faults:
    """The faults of one run, and the means to undo them."""

    NAMES = (
        "link_drops_before",
        "link_drops_after",
        "reply_is_cut_short",
        "board_freezes",
        "board_reboots",
        "disk_fills",
        "candidate_rots",
        "another_file_rots",
        "lease_is_taken",
    )

    def __init__(self, lab, chance):
        self._lab = lab
        self._board = lab.board
        self._chance = chance
        self._threads = []
        self._rotten = {}

    def _soon(self, step):
        """While the command runs. Most take a few milliseconds, and a launch some hundreds."""
        thread = threading.Timer(self._chance.choice(DELAYS), step)
        self._threads.append(thread)
        thread.start()

    def undo(self):
        """What people would mend. A rotten file stays, since nobody knows of it."""
        for thread in self._threads:
            thread.join()
        (self._lab.disk / "filler").unlink(missing_ok=True)

    def _note_rot(self, file):
        with suppress(OSError):
            self._rotten[file] = file.stat().st_mtime_ns

    @property
    def unmet_rot(self):
        """The files that rotted after their last use, so that it is a later run which meets the fault."""
        return [file for file, changed in self._rotten.items() if file.exists() and file.stat().st_mtime_ns == changed]

    def link_drops_before(self, open_command):
        self._board.cable.cut()
        return open_command()

    def link_drops_after(self, open_command):
        def lose_the_reply(data):
            self._board.cable.cut()
            raise ConnectionResetError("the cable was pulled")

        return EndingBadly(open_command(), lose_the_reply)

    def reply_is_cut_short(self, open_command):
        return EndingBadly(open_command(), lambda data: data[: len(data) // 2])

    def board_freezes(self, open_command):
        def freeze():
            stopped = set()
            for _ in range(3):  # a process may fork just before it is stopped
                stopped |= self._board.processes().keys()
                self._board.signal(stopped, signal.SIGSTOP)
            time.sleep(TIMEOUT + 1)
            self._board.signal(stopped, signal.SIGCONT)

        self._soon(freeze)
        return open_command()

    def board_reboots(self, open_command):
        def reboot():
            board = self._board
            doomed = board.processes().keys() - set(board.daemons())
            board.signal(doomed, signal.SIGSTOP)
            board.cable.unplug()
            board.signal(board.processes().keys() - set(board.daemons()), signal.SIGKILL)
            for seals in self._lab.store.glob("*/.seals"):  # they hold for one boot
                shutil.rmtree(seals, ignore_errors=True)
            time.sleep(0.3)
            board.cable.is_plugged = True

        self._soon(reboot)
        return open_command()

    def disk_fills(self, open_command):
        with (self._lab.disk / "filler").open("ab") as filler, suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self._lab.disk).free)
        return open_command()

    def candidate_rots(self, open_command):
        """Into a program that still runs, and gives other outputs."""
        for copy in self._lab.copies_of(self._lab.candidates):
            copy.write_bytes(self._lab.rotten_candidate)
            self._note_rot(copy)
        return open_command()

    def another_file_rots(self, open_command):
        candidates = self._lab.copies_of(self._lab.candidates)
        files = [file for file in self._lab.store.glob("*/[!.]*") if file not in candidates]
        names = sorted({file.name for file in files})
        name = self._chance.choice(names) if names else None
        for file in files:
            if file.name == name == "context.bin":
                file.write_bytes(self._lab.rotten_baseline)
            elif file.name == name:
                with suppress(OSError), file.open("r+b") as opened:
                    opened.write(bytes(64))
            if file.name == name:
                self._note_rot(file)
        return open_command()

    def lease_is_taken(self, open_command):
        """By a run that has wrongly come to think its holder dead."""

        def take():
            rival = Board(self._board.rig, self._board.kind)
            folder = self._lab.folder / f"rival-{rival.port}"
            folder.mkdir()
            try:
                with open_bench(folder, self._lab.table(rival)) as qnn:
                    target = qnn.test_run.session.handle(qnn.test_run.group.members[0]).target
                    with suppress(OSError, IndexError):
                        holder = self._board.path("/data/local/tmp/qnnval-lease/npu").read_text().split()[0]
                        target._connections[-1].lease._stale = holder
                    target_of(qnn)
            finally:
                rival.cable.close()

        self._soon(take)
        return open_command()

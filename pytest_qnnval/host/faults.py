"""Telling a failure of this machine from a failure of what it was asked to do."""

import errno
import os
import signal
import tempfile
from pathlib import Path

from ..errors import InfrastructureError

HOST_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG, errno.ESTALE, errno.ENOMEM, errno.EMFILE)
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ")
_PROBE_BYTES = 1 << 16


def require_room(folder: Path) -> None:
    """Raise `InfrastructureError` if a folder's disk is full or failing.

    It tries a write, because the free space that a disk reports knows nothing of quotas.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        if error.errno in HOST_ERRNOS:
            raise InfrastructureError(f"Cannot write in {folder} on this host: {error.strerror}.") from None


def require_no_fault_in(log: str) -> None:
    """Raise `InfrastructureError` if a program's log tells of a fault of this host, such as a full disk.

    A program that deletes its half-written file frees the disk again, and only its log still tells.
    """
    for line in log.splitlines():
        if any(os.strerror(number) in line for number in HOST_ERRNOS):
            raise InfrastructureError(f"This host failed a program: {' '.join(line.split())[:300].rstrip('.')}.")


def require_not_killed(status: int, program: str) -> None:
    """Raise `InfrastructureError` if a program was ended by a signal that it did not bring on itself.

    `status` is a subprocess's negative one, or a shell's 128 + signal.
    """
    for name in _SENT_FROM_OUTSIDE:
        number = getattr(signal, name, None)  # not every system has every signal
        if number and status in (-number, 128 + number):
            hint = " The kernel does that when memory runs out." if name == "SIGKILL" else ""
            raise InfrastructureError(f"{program} was ended from outside with {name} on this host.{hint}")

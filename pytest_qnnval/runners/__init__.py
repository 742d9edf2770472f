"""Ways to run a program on a target, behind one protocol. Nothing here knows about adb or SSH."""

from .protocol import Job, Launch, Runner

__all__ = ["Job", "Launch", "Runner"]

"""Real adbd and SSH servers as boards that a test can configure, look into and mistreat."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from .relay import Relay

HERE = Path(__file__).parent
PREFIX = HERE.parent.parent / ".deps/rig"
PASSWORD = "correct horse $(battery)"
SERIAL = "127.0.0.1:15555"
OLD_ADBD_SERIAL = "127.0.0.1:15556"


class NoRig(Exception):
    """The daemons are missing, or cannot start on this machine."""


def table(name, **keys):
    def value(item):
        pairs = isinstance(item, dict) and ", ".join(f"{key} = {value(inner)}" for key, inner in item.items())
        return f"{{{pairs}}}" if isinstance(item, dict) else json.dumps(item, default=str, ensure_ascii=False)

    lines = (f"{key} = {value(item)}\n" for key, item in keys.items() if item is not None)
    return f"[devices.{name}]\n{''.join(lines)}"


def command_line(folder, *command):
    return ["bash", HERE / "rig.sh", PREFIX, folder, sys.executable, *command]


@contextmanager
def running_rig():
    if not (PREFIX / ".complete").exists():
        raise NoRig("the adb and SSH rigs are not unpacked: run make test on Debian")
    with tempfile.TemporaryDirectory(prefix="rig", dir="/tmp") as folder:  # short, for the sockets' sake
        pipe = subprocess.PIPE
        command = command_line(folder, sys.executable, HERE / "relay.py", folder)
        environment = {**os.environ, "PASSWORD": PASSWORD}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
            if process.stdout.readline() != "ready\n":
                raise NoRig(f"the adb and SSH rigs cannot start: {process.stderr.read().strip()[-500:]}")
            yield Rig(Path(folder), process.pid)


def descendants(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, task.read_text().split()):
                found += [child, *descendants(child)]
    return found


class Rig:
    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid


class Board:
    def __init__(self, rig, kind):
        self.rig, self.kind = rig, kind
        self.root = rig.folder / ("openssh" if kind in ("legacy", "strict") else kind)
        self.cable = Relay(socket.create_server(("127.0.0.1", 0)), self._connect)
        self.port = self.cable.listener.getsockname()[1]
        self.known_hosts = rig.folder / f"known-{self.port}"
        if kind != "adbd":
            self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {self.host_key}")

    def _connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.rig.folder / f"{self.kind}.socket"))
        return connection

    @property
    def host_key(self):
        return (self.rig.folder / f"{self.kind}.pub").read_text()

    def table(self, name="board", **keys):
        if self.kind == "adbd":
            address = {"transport": "adb", "serial": SERIAL, "server": f"127.0.0.1:{self.port}"}
        else:
            login = {"user": "board", "key_file": self.rig.folder / "id", "known_hosts": self.known_hosts}
            address = {"transport": "ssh", "host": "127.0.0.1", "port": self.port, **login}
        env = {"PATH": "/opt/tools", **keys.pop("env", {})}
        return table(name, **{**address, "soc": "SA8650", "env": env, "lease_timeout": 90, **keys})

    def path(self, on_target):
        return self.root / on_target.lstrip("/")

    def mounted_path(self, on_target):
        """A path on one of the board's own disks, which are mounted only within the rig."""
        return Path(f"/proc/{self.rig.pid}/root{self.path(on_target)}")

    @property
    def lease_files(self):
        return [
            file.name for file in self.path("/data/local/tmp/qnnval-lease").glob("npu*") if "wanted" not in file.name
        ]

    def processes(self):
        """Pid and command line of what runs on this board, daemons included."""
        found = {}
        for pid in descendants(self.rig.pid):
            with suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/root", self.root):
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
        return found

    def daemons(self):
        return [pid for pid, line in self.processes().items() if line.startswith(("/opt/rig/usr/sbin", "sshd"))]

    def leftovers(self):
        daemons = self.daemons()
        return [line for pid, line in self.processes().items() if line and pid not in daemons]

    @contextmanager
    def frozen(self):
        daemons = self.daemons()
        self.signal(daemons, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(daemons, signal.SIGCONT)

    @staticmethod
    def signal(pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def wipe(self, on_target):
        shutil.rmtree(self.path(on_target), ignore_errors=True)

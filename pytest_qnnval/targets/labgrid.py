"""A device that belongs to a labgrid place: the place is acquired first, and gives the address."""

import importlib.util
import json
import subprocess
import sys
from contextlib import suppress
from typing import Any

import msgspec

from ..config.device import DeviceConfig
from ..errors import InfrastructureError, UsageError
from ..host import interrupts

_TIMEOUT = 60


def _read_answer(keeper: subprocess.Popen[bytes]) -> Any:
    """The keeper's one line of JSON, which has "services", "holder" or "error". A keeper that hangs is killed."""
    assert keeper.stdout
    read_line = keeper.stdout.readline
    lines: list[bytes] = []
    if not interrupts.finishes(lambda: lines.append(read_line()), _TIMEOUT):
        keeper.kill()
    if not any(lines):
        return {"error": "the coordinator did not answer"}
    return json.loads(lines[0])


class Place:
    """A device's labgrid place, which a `labgrid_keeper` process holds for us."""

    def __init__(self, device: DeviceConfig) -> None:
        self._device = device
        self._keeper: subprocess.Popen[bytes] | None = None
        self._services: list[dict[str, Any]] = []

    def try_acquire(self) -> str | None:
        """Try to take the place. Return None if it is ours, or else who has it."""
        if self._keeper:
            return None
        name = self._device.labgrid_place
        if importlib.util.find_spec("labgrid") is None:
            raise UsageError(f"Device {self._device.name!r} needs labgrid. Run: pip install labgrid")
        command = [sys.executable, "-P", "-m", "pytest_qnnval.targets.labgrid_keeper", str(name)]
        pipe = subprocess.PIPE
        keeper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
        self._keeper = keeper
        answer = _read_answer(keeper)
        if "services" in answer:
            self._services = answer["services"]
            return None
        self.release()
        if "error" in answer:
            raise InfrastructureError(f"Cannot acquire the labgrid place {name!r}: {answer['error']}.")
        return f"{answer['holder']} (labgrid place {name})"

    def addressed(self) -> DeviceConfig:
        """The device, with whatever it does not say itself taken from the place's NetworkService."""
        device = self._device
        if device.host or device.serial or device.transport not in ("adb", "ssh"):
            return device
        if len(self._services) != 1:
            raise UsageError(
                f"The labgrid place {device.labgrid_place!r} has {len(self._services)} NetworkService resources, "
                f"so device {device.name!r} needs its own host or serial."
            )
        service = self._services[0]
        if device.transport == "adb":
            return msgspec.structs.replace(device, serial=f"{service['address']}:{service.get('port', 5555)}")
        return msgspec.structs.replace(
            device,
            host=service["address"],
            port=device.port or service.get("port"),
            user=device.user or service.get("username"),
            password=device.password or service.get("password"),
        )

    def release(self) -> None:
        """Give the place back, by closing the keeper's input."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            with suppress(subprocess.TimeoutExpired):
                keeper.communicate(timeout=_TIMEOUT)
            keeper.kill()

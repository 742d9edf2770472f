"""A transport for boards behind a command such as `docker exec -i NAME`, and a power switch for them."""

import contextlib
import subprocess
import tempfile


class Channel:
    def __init__(self, command):
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def close_input(self):
        self.process.stdin.close()

    def receive(self):
        return self.process.stdout.read1()

    def finish(self):
        with self.process, self.errors:
            if self.process.wait() == 255:
                raise ConnectionError("the board is not reachable")
            self.errors.seek(0)
            return self.process.returncode, self.errors.read()

    def abort(self):
        with contextlib.suppress(OSError):
            self.close_input()
        self.process.terminate()


class Wrapped:
    def __init__(self, prefix):
        self.prefix = prefix

    def open(self, command):
        return Channel([*self.prefix, "sh", "-c", command])

    def close(self):
        pass


def pytest_qnn_transport(device):
    return Wrapped(device.options["wrapper"]) if device.transport == "wrapped" else None


def pytest_qnn_device_recover(device, error):
    if "power_cycle" not in device.options:
        return None
    subprocess.run(device.options["power_cycle"], check=True, timeout=300)  # returns once the board has booted
    return True

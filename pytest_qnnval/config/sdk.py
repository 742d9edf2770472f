"""Where an SDK keeps its files: an SDK root, or a flat folder of libraries such as the wheel's."""

import functools
import importlib.util
import platform
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from ..errors import InfrastructureError, UsageError
from ..host import child
from ..host.cache import Cache, key_of
from ..host.files import read_text

INSTALL_HINT = "Install the compiler and emulator: pip install onnxruntime-qnn onnx"
EMULATOR_TARGET = "x86_64-linux-clang"
_HOST_TARGETS = {
    ("linux", "x86_64"): EMULATOR_TARGET,
    ("linux", "aarch64"): "aarch64-oe-linux-gcc11.2",
    ("win32", "AMD64"): "x86_64-windows-msvc",
    ("win32", "ARM64"): "aarch64-windows-msvc",
}
_ELF_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}
_FETCH_FOR_ARM = "pip install --no-deps --only-binary :all: --platform manylinux_2_34_aarch64 --target board-runtime"


def release_of(build_id: str | None) -> tuple[int, ...] | None:
    """The release in a build id, if it holds one: (2, 47, 0) for "v2.47.0.260601114230"."""
    match = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", build_id or "")
    return tuple(map(int, match.groups())) if match else None


def short_version(build_id: str | None) -> str:
    """The release in a build id as text, such as "2.47.0", or else "unknown"."""
    release = release_of(build_id)
    return ".".join(map(str, release)) if release else "unknown"


@dataclass(frozen=True)
class Sdk:
    """A folder of QNN libraries and tools on the host."""

    root: Path
    flat: bool
    """Whether the libraries lie in the root itself, as in the wheel, and not in a folder for each target."""

    @classmethod
    def at(cls, folder: Path) -> "Sdk":
        """The SDK in a folder. If there is none, a `UsageError` says what is there instead."""
        for root in (folder, folder / "onnxruntime_qnn"):
            if any(root.glob("libQnn*.so")) or any(root.glob("Qnn*.dll")):
                return cls(root, flat=True)
        if any(folder.glob("lib*/*/*Qnn*")):
            return cls(folder, flat=False)
        wheel = next(folder.glob("onnxruntime_qnn*.whl"), folder)
        if wheel.suffix == ".whl" and wheel.is_file():
            raise UsageError(
                f"{wheel} is still packed. Unpack it, and name the new folder instead: "
                f"python -m zipfile -e {shlex.quote(str(wheel))} FOLDER"
            )
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name the folder of an unpacked SDK.")
        problem = "holds neither QNN libraries nor lib/<target> folders" if folder.is_dir() else "does not exist"
        raise UsageError(f"The SDK folder {folder} {problem}.")

    @classmethod
    def of_wheel(cls) -> "Sdk | None":
        """The installed onnxruntime-qnn wheel as an SDK, or None if it is not installed."""
        spec = importlib.util.find_spec("onnxruntime_qnn")
        return cls(Path(spec.origin).parent, flat=True) if spec and spec.origin else None

    @functools.cached_property
    def machine(self) -> str | None:
        """The processor that a flat folder's libraries are for, as uname calls it."""
        library = self.find("libQnnSystem.so", "") if self.flat else None
        if library is None:
            return None
        with library.open("rb") as file:
            header = file.read(20)
        return _ELF_MACHINES.get(header[18:]) if header.startswith(b"\x7fELF") else None

    @functools.cached_property
    def _wheel(self) -> dict[str, str]:
        """What the onnxruntime-qnn wheel says of itself. Any other SDK gives nothing."""
        stated = self.root / "build_and_package_info.py"
        if not stated.is_file():
            return {}
        return dict(re.findall(r"(?m)^(\w+) = [\"']([\w.]+)", read_text(stated)))

    def has_target(self, target: str) -> bool:
        """Whether it has a folder of libraries for a target. A flat folder is taken to serve any."""
        return self.flat or any((self.root / lib / target).is_dir() for lib in ("lib", "lib-safe"))

    def find(self, name: str, target: str) -> Path | None:
        """The path of a library or tool of one target, or None. From 2.46 on, QNX 8 files are under lib-safe."""
        tops = ("lib", "lib-safe", "bin", "bin-safe")
        folders = [self.root] if self.flat else [self.root / top / target for top in tops]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def require(self, name: str, target: str) -> Path:
        """The path of a library or tool of one target. If there is none, a `UsageError` says what to do."""
        misfit = self._misfit(target) if self._wheel else None
        if misfit:
            raise UsageError(f"The SDK at {self.root} is the onnxruntime-qnn wheel for {self.machine} Linux. {misfit}")
        path = self.find(name, target)
        if path:
            return path
        ending = self._instead(name) if self.flat else f" for {target}"
        raise UsageError(f"The SDK at {self.root} has no {name}{ending}.")

    def _misfit(self, target: str) -> str | None:
        """Why a wheel cannot serve a target, and what can."""
        for system in ("Android", "QNX"):
            if system.lower() in target:
                return f'It does not run on {system}. Set the device\'s runtime to a full SDK, or to "board".'
        if self.machine == "x86_64" and target.startswith("aarch64"):
            return (
                "For an Arm board, set the device's runtime to a full SDK, or to the folder that this makes: "
                f"{_FETCH_FOR_ARM} onnxruntime-qnn=={self._wheel.get('__version__')}"
            )
        if self.machine == "aarch64" and target == EMULATOR_TARGET:
            return "It has no emulator, so it can only be the runtime of an Arm board."
        return None

    def _instead(self, name: str) -> str:
        """What to do about a file that a flat folder lacks."""
        if name == "qnn-net-run":
            return '. Set runner = "builtin", which needs python3 on the device, or use a full SDK'
        archs = sorted(re.sub(r"\D", "", stub.name) for stub in self.root.glob("libQnnHtpV*Stub.so"))
        if name.endswith("Stub.so") and archs:
            return f". It serves HTP v{', v'.join(archs)}. Check the device's soc, or use an SDK that has its HTP"
        return ""

    def companions(self) -> list[Path]:
        """The C++ runtime that a wheel ships beside its libraries."""
        return sorted(self.root.with_name(f"{self.root.name}.libs").glob("*.so*")) if self.flat else []

    def find_for_host(self, name: str) -> Path | None:
        """The path of a library or tool that runs on this host, or None. `name` is what Linux calls it."""
        if self.machine not in (None, platform.machine()):
            return None
        if sys.platform == "win32":
            name = re.sub(r"^lib(.*)\.so$", r"\1.dll", name) if name.endswith(".so") else f"{name}.exe"
        return self.find(name, _HOST_TARGETS.get((sys.platform, platform.machine()), "none"))

    def require_for_host(self, name: str) -> Path:
        """As `find_for_host`, but a missing file is a `UsageError`."""
        path = self.find_for_host(name)
        if path:
            return path
        lacks = f"The SDK at {self.root} has no {name} for this host ({sys.platform}, {platform.machine()})."
        if self.machine not in (None, platform.machine()):
            lacks += (
                f" Its libraries are for {self.machine}. They can be a device's runtime, if they lie in a whole SDK "
                "or a whole onnxruntime-qnn package, which state their release."
            )
        raise UsageError(lacks)

    def build_id(self, cache: Cache) -> str:
        """The SDK's build id as the vendor's tools print it, such as v2.47.0.260601114230.

        A wheel itself states only v2.47.0, so its backend is asked where it can run.
        """
        # The Arm wheel's backend starts only on a Snapdragon.
        if "qnn_version" in self._wheel and (self.machine == "aarch64" or not self.find_for_host("libQnnHtp.so")):
            return f"v{self._wheel['qnn_version']}"
        stated = self.root / "sdk.yaml"
        if stated.is_file():
            fields = dict(re.findall(r"(?m)^(version|build_id):\s*[\"']?([\w.]+)", read_text(stated)))
            if len(fields) == 2:
                return f"v{fields['version']}.{fields['build_id']}"
        library = self.require_for_host("libQnnHtp.so")
        status = library.stat()
        return _ask_backend(library, key_of(str(library), status.st_size, status.st_ctime_ns), cache)


@dataclass(frozen=True)
class Runtime:
    """The libraries that run a binary on a device."""

    sdk: Sdk | None
    """None for the runtime that is installed on the board."""
    build_id: str | None


@functools.cache
def _ask_backend(library: Path, key: str, cache: Cache) -> str:
    """The build id that a backend library gives of itself. It is asked in a child process, once for each `key`."""

    def ask(folder: Path) -> str:
        try:
            return str(child.call({"action": "identify", "backend": str(library)}, timeout=120)["sdk_build"])
        except child.ChildError as error:
            raise InfrastructureError(f"{library} does not work on this host: {error.with_log()}.") from None

    _, build_id = cache.entry("sdks", key, str, ask)
    return build_id

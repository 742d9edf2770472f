"""Loading QNN libraries, calling them, and freeing what they create in reverse order."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from contextlib import ExitStack
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_uint32, c_uint64, c_void_p

from . import abi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class NativeError(Exception):
    """A failure in the QNN API. `step` is the function that failed, or "load" for a library that did not load."""

    def __init__(self, message: str, step: str | None = None) -> None:
        super().__init__(message)
        self.step = step


class FunctionTable:
    """Functions that lie in a row at an address. `seconds` adds up the time spent in each."""

    def __init__(self, address: int, slots: dict[str, int]) -> None:
        self._table = ctypes.cast(address, POINTER(c_void_p))
        self._slots = slots
        self.seconds: dict[str, float] = {}

    def function(self, name: str, *argument_types: Any) -> Any:
        """A callable for one function of the table. It returns the function's status, and is not timed."""
        address = self._table[self._slots[name]]
        if not address:
            raise NativeError(f"this QNN library does not implement {name}")
        function = CFUNCTYPE(c_uint64)(address)
        function.argtypes = argument_types or None  # type: ignore[assignment]
        return function

    def call(self, name: str, *arguments: Any) -> float:
        """Call a function, raise unless it succeeds, and return the seconds it took."""
        function = self.function(name)
        start = time.perf_counter()
        status = function(*arguments)
        elapsed = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + elapsed
        if status:
            code = status & 0xFFFF  # the upper bits are the backend's own
            raise NativeError(f"{name} failed with status {code}", name)
        return elapsed

    def create(self, stack: ExitStack, create: str, free: str, *arguments: Any) -> c_void_p:
        """Call the function `create` for a new handle, and have the function `free` called when `stack` closes."""
        handle = c_void_p()
        self.call(create, *arguments, byref(handle))
        stack.callback(self.function(free), handle)
        return handle


class Library(FunctionTable):
    """The function table of a library file."""

    def __init__(self, path: str, providers: str, table_offset: int, slots: dict[str, int]) -> None:
        try:
            get_providers = getattr(ctypes.CDLL(path), providers)
        except (OSError, AttributeError) as error:
            raise NativeError(f"Unable to load backend library {path}: {error}", "load") from None
        found, count = POINTER(c_void_p)(), c_uint32()
        if get_providers(byref(found), byref(count)) or not count.value:
            raise NativeError(f"Unable to load backend library {path}: it offers no QNN interface", "load")
        self.interface: int = found[0]
        super().__init__(self.interface + table_offset, slots)


def load_system(path: str) -> Library:
    """Load libQnnSystem.so, which reads DLCs and describes context binaries."""
    return Library(path, "QnnSystemInterface_getProviders", abi.SYSTEM_TABLE_OFFSET, abi.SYSTEM_SLOTS)


@CFUNCTYPE(None, c_char_p, c_uint32, c_uint64, c_void_p)  # type: ignore[untyped-decorator]
def _log(template: bytes, level: int, timestamp: int, arguments: int) -> None:
    """The backend's log callback, which writes each message to standard error."""
    libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    text = ctypes.create_string_buffer(4096)
    libc.vsnprintf(text, ctypes.c_size_t(len(text)), template, c_void_p(arguments))
    os.write(2, b"[ ERROR ] " + text.value.strip() + b"\n")


class Backend(Library):
    """A backend with its log and device, all freed when `stack` closes."""

    def __init__(self, stack: ExitStack, path: str, soc_model: int | None = None) -> None:
        super().__init__(path, "QnnInterface_getProviders", abi.BACKEND_TABLE_OFFSET, abi.BACKEND_SLOTS)
        self.stack = stack
        self.log = self.create(stack, "logCreate", "logFree", _log, abi.LOG_ERROR)
        self.handle = self.create(stack, "backendCreate", "backendFree", self.log, None)
        self.device = c_void_p()
        self.is_htp = c_uint32.from_address(self.interface).value == abi.HTP_BACKEND
        if self.is_htp:
            # Releases disagree on whether soc_model is at offset 4 or 8, so it goes in both.
            custom = [] if soc_model is None else [(c_uint32 * 16)(0, soc_model, soc_model)]
            self._device_configs = ConfigList(custom)
            self.device = self.create(stack, "deviceCreate", "deviceFree", self.log, self._device_configs.pointer)

    def keep_alive(self, thing: object) -> None:
        """Keep an object that C code points to, until all that is created after this call has been freed."""
        self.stack.callback(id, thing)  # the callback does nothing, but the stack holds its argument

    def build_id(self) -> str:
        """The library's release and build, such as "v2.47.0.260601114230"."""
        text = c_char_p()
        self.call("backendGetBuildId", byref(text))
        return decode(text.value)

    def new_context(self, share_weights: bool = False) -> c_void_p:
        """An empty context, in which to compose graphs."""
        context = c_void_p()
        customs = []
        if share_weights:  # the flag is at offset 8, or at 4 where no other option holds a pointer
            customs.append((c_uint32 * 16)(abi.HTP_WEIGHT_SHARING, True, True))
        configs = ConfigList(customs)
        self.keep_alive(configs)
        self.call("contextCreate", self.handle, self.device, configs.pointer, byref(context))
        self.stack.callback(self.function("contextFree"), context, None)
        return context

    def load_context(self, binary: Any) -> c_void_p:
        """The context of a binary, which is a C array that must outlive it."""
        context = c_void_p()
        size = c_uint64(len(binary))
        self.call("contextCreateFromBinary", self.handle, self.device, None, binary, size, byref(context), None)
        self.stack.callback(self.function("contextFree"), context, None)
        return context

    def new_profile(self, stack: ExitStack, level: str) -> c_void_p:
        """A profile of the level "basic" or "detailed", which is freed when `stack` closes."""
        return self.create(stack, "profileCreate", "profileFree", self.handle, abi.PROFILE_LEVELS[level])

    def events(self, profile: c_void_p) -> list[tuple[int, int, str]]:
        """Type, value and name of a profile's events, each followed by those nested under it."""
        return self._events("profileGetEvents", profile)

    def _events(self, getter: str, parent: Any) -> list[tuple[int, int, str]]:
        ids, count = POINTER(c_uint64)(), c_uint32()
        self.call(getter, parent, byref(ids), byref(count))
        event_ids = [c_uint64(ids[index]) for index in range(count.value)]
        found = []
        for event_id in event_ids:
            event = abi.ProfileEvent()
            self.call("profileGetEventData", event_id, byref(event))
            found.append((event.type, event.value, decode(event.name)))
            found += self._events("profileGetSubEvents", event_id)
        return found


class ConfigList:
    """A null-terminated list of custom configs, which keeps them alive for as long as it lives."""

    def __init__(self, customs: list[Any]) -> None:
        self._customs = customs
        self._configs = [abi.Config(0, ctypes.addressof(custom)) for custom in customs]
        addresses = [ctypes.addressof(config) for config in self._configs]
        self.pointer = (c_void_p * (len(addresses) + 1))(*addresses) if addresses else None


def decode(text: bytes | None) -> str:
    """A C string as text. A null pointer gives an empty one."""
    return (text or b"").decode("utf-8", "replace")

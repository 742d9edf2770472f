"""What ~/.ssh/config and known_hosts say about a host."""

import base64
import getpass
import hashlib
import hmac
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import paramiko

from ..errors import UsageError


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    user: str
    key_files: list[str]
    known_hosts: list[str]
    use_agent: bool
    key_alias: str | None
    jumps: list[str]
    proxy_command: str | None
    password: str | None = field(default=None, repr=False)
    accept_any_key: bool = False

    @property
    def known_as(self) -> str:
        return self.key_alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}")


def _options(host: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    """From `ssh -G` where there is one, since paramiko's reader ignores Include."""
    file = Path.home() / ".ssh" / "config"
    if program := shutil.which("ssh"):
        # ssh finds the home folder in the password database, not in HOME.
        is_moved = os.name == "posix" and os.path.expanduser(f"~{getpass.getuser()}") != str(Path.home())
        flags = {"-F": file if is_moved and file.exists() else None, "-p": port, "-l": user}
        command = [program, "-G", *(str(word) for pair in flags.items() if pair[1] for word in pair), "--", host]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise UsageError(f"ssh cannot resolve the host {host!r}: {' '.join(done.stderr.split())}")
        options: dict[str, list[str]] = {}
        for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            options.setdefault(key, []).append(value)
        return options
    found = (paramiko.SSHConfig.from_path(str(file)) if file.exists() else paramiko.SSHConfig()).lookup(host)
    given = {**found, **{key: str(value) for key, value in (("port", port), ("user", user)) if value}}
    return {key: value if isinstance(value, list) else [value] for key, value in given.items()}


def resolve(written: str, port: int | None = None, user: str | None = None) -> Endpoint:
    """`written` is [user@]host[:port], where the host may be an alias."""
    parts = re.fullmatch(r"(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?", written)
    host = (parts[2] or parts[3]) if parts else written
    options = _options(
        host, port or (int(parts[4]) if parts and parts[4] else None), user or (parts and parts[1]) or None
    )

    def option(key: str, default: str = "") -> str:
        value = options.get(key, [default])[0]
        return "" if value == "none" else value

    keys = options.get("identityfile", [f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")])
    known = f"{option('userknownhostsfile', '~/.ssh/known_hosts')} {option('globalknownhostsfile')}".split()
    return Endpoint(
        host=option("hostname", host),
        port=int(option("port", "22")),
        user=option("user") or getpass.getuser(),
        key_files=list(filter(os.path.isfile, map(os.path.expanduser, keys))),
        known_hosts=list(map(os.path.expanduser, known)),
        use_agent=bool(option("identityagent", "SSH_AUTH_SOCK")),
        key_alias=option("hostkeyalias") or None,
        jumps=list(filter(None, option("proxyjump").split(","))),
        proxy_command=option("proxycommand") or None,
    )


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        salt, _, digest = patterns[3:].partition("|")
        try:
            return hmac.digest(base64.b64decode(salt), name.encode(), hashlib.sha1) == base64.b64decode(digest)
        except ValueError:
            return False
    hits = [
        pattern
        for pattern in patterns.lower().split(",")
        if re.fullmatch(re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", "."), name.lower())
    ]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def known_keys(endpoint: Endpoint) -> Iterator[tuple[str, str, str]]:
    """Marker, type and base64 of each key listed for a host. paramiko's reader fails on wildcards and markers."""
    for file in filter(os.path.isfile, endpoint.known_hosts):
        for line in Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#") and _matches(fields[0], endpoint.known_as):
                yield marker, fields[1], fields[2]

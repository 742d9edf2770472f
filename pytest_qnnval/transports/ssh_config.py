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
from typing import NamedTuple

import paramiko

from ..errors import UsageError


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to log in to one host."""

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
        """The name under which known_hosts lists the host."""
        if self.key_alias:
            return self.key_alias
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"


class KnownKey(NamedTuple):
    """A host key in a known_hosts file."""

    marker: str
    """Such as "@revoked". It is empty for a key that is simply trusted."""
    type: str
    base64: str


def _options(host: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    """The values of each SSH option for a host, by the option's name in lower case."""
    file = Path.home() / ".ssh" / "config"
    program = shutil.which("ssh")
    if program:  # it is preferred, since paramiko's reader ignores Include
        return _options_by_ssh(program, file, host, port, user)
    config = paramiko.SSHConfig.from_path(str(file)) if file.exists() else paramiko.SSHConfig()
    found = dict(config.lookup(host))
    if port:
        found["port"] = str(port)
    if user:
        found["user"] = user
    return {key: value if isinstance(value, list) else [value] for key, value in found.items()}


def _options_by_ssh(program: str, file: Path, host: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    command = [program, "-G"]
    # ssh finds the home folder in the password database, not in HOME.
    is_moved = os.name == "posix" and os.path.expanduser(f"~{getpass.getuser()}") != str(Path.home())
    if is_moved and file.exists():
        command += ["-F", str(file)]
    if port:
        command += ["-p", str(port)]
    if user:
        command += ["-l", user]
    done = subprocess.run([*command, "--", host], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise UsageError(f"ssh cannot resolve the host {host!r}: {' '.join(done.stderr.split())}")
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return options


def resolve(written: str, port: int | None = None, user: str | None = None) -> Endpoint:
    """Look up [user@]host[:port] in the user's SSH config, where the host may be an alias.

    `port` and `user` win over those in `written`.
    """
    host = written
    parts = re.fullmatch(r"(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d+))?", written)
    if parts:
        host = parts["bracketed"] or parts["host"]
        user = user or parts["user"]
        if not port and parts["port"]:
            port = int(parts["port"])
    options = _options(host, port, user)

    def option(key: str, default: str = "") -> str:
        value = options.get(key, [default])[0]
        return "" if value == "none" else value

    identities = options.get("identityfile", ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"])
    key_files = [os.path.expanduser(file) for file in identities]
    known_hosts = option("userknownhostsfile", "~/.ssh/known_hosts").split() + option("globalknownhostsfile").split()
    return Endpoint(
        host=option("hostname", host),
        port=int(option("port", "22")),
        user=option("user") or getpass.getuser(),
        key_files=[file for file in key_files if os.path.isfile(file)],
        known_hosts=[os.path.expanduser(file) for file in known_hosts],
        use_agent=bool(option("identityagent", "SSH_AUTH_SOCK")),
        key_alias=option("hostkeyalias") or None,
        jumps=[jump for jump in option("proxyjump").split(",") if jump],
        proxy_command=option("proxycommand") or None,
    )


def _matches(patterns: str, name: str) -> bool:
    """Whether the hosts field of a known_hosts line covers a name. It is a salted hash, or a list of patterns."""
    if patterns.startswith("|1|"):
        salt, _, digest = patterns[3:].partition("|")
        try:
            return hmac.digest(base64.b64decode(salt), name.encode(), hashlib.sha1) == base64.b64decode(digest)
        except ValueError:
            return False
    is_listed = False
    for pattern in patterns.lower().split(","):
        expression = re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", ".")
        if re.fullmatch(expression, name.lower()):
            if pattern.startswith("!"):
                return False
            is_listed = True
    return is_listed


def known_keys(endpoint: Endpoint) -> Iterator[KnownKey]:
    """Each key that the known_hosts files list for a host. paramiko's reader fails on wildcards and markers."""
    for file in filter(os.path.isfile, endpoint.known_hosts):
        for line in Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#") and _matches(fields[0], endpoint.known_as):
                yield KnownKey(marker, type=fields[1], base64=fields[2])

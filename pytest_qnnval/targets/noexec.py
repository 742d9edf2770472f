"""Recognising a work folder from which the device runs no code, and finding one from which it does."""

import re

from ..transports.shell import quote
from .diagnosis import UNMAPPED_LIBRARY
from .target import Target

_CANNOT_EXECUTE = 126
# A folder that takes no file gives neither answer.
_TRY_FOLDERS = r"""
exec 2>/dev/null
try() {
  file=$1/qnnval-exec-$$
  if (set -C; printf '#!%s\n' "$(command -v sh)" >"$file") && chmod 755 "$file"; then
    if "$file"; then echo "runs $1"; else echo "refuses $1"; fi
  fi
  rm -f "$file"
}
for folder in "$LAUNCH" /data/local/tmp /var/tmp /data /tmp "$HOME"; do try "$folder"; done
"""


def explain_noexec(target: Target, folder: str, status: int, log: str) -> str | None:
    """The cause and its fix if the launch in `folder` failed because of a noexec mount, or else None.

    Only a launch whose `status` or `log` suggests that costs a command.
    """
    root = target.facts.root
    is_suspect = (status == _CANNOT_EXECUTE and root in log) or re.search(UNMAPPED_LIBRARY, log)
    if not is_suspect or target.config.transport == "local":  # a local device runs its files where they lie
        return None
    answers = target.shell.run(f"LAUNCH={quote(folder)}{_TRY_FOLDERS}").text.splitlines()
    if f"refuses {folder}" not in answers:
        return None
    usable = [line.removeprefix("runs ") for line in answers if line.startswith("runs ")]
    fix = f'Set the device\'s workdir = "{usable[0]}", where they do' if usable else "Set a workdir where they do"
    return f"the work folder {root} is on a noexec mount, so programs and libraries do not run from it. {fix}"

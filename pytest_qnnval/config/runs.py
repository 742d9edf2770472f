"""Where a run keeps what it leaves. Light enough to import when pytest starts."""

import os
import re
import time

DEFAULT_RESULTS = "qnnval-results"


def new_run_name() -> str:
    """A name for a run's folder: the time in UTC, and six random hex digits."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def is_run_name(name: str) -> bool:
    """Whether a name has the form that `new_run_name` gives."""
    return re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}", name) is not None

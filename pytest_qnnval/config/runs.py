"""Where a run keeps what it leaves. Light enough to import when pytest starts."""

import os
import time

DEFAULT_RESULTS = "qnnval-results"


def new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"

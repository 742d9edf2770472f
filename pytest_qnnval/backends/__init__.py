"""How a model is built, loaded and run on each backend, and what each can do."""

from .cpu import CpuBackend
from .delegate import DelegateBackend
from .htp import HtpBackend
from .protocol import Backend, BuildSite, Subject

BACKENDS: list[type[Backend]] = [DelegateBackend, CpuBackend, HtpBackend]
"""A subject goes to the first that claims it."""


def backend_for(subject: Subject, site: BuildSite) -> Backend:
    return next(kind for kind in BACKENDS if kind.claims(subject, site))(site)

"""How a model is built, loaded and run on each backend, and what each can do."""

from contextlib import suppress

from ..artifacts.declarations import Model
from ..artifacts.unpacking import refuse_as_model
from ..errors import UsageError
from ..host.files import locate
from .cpu import CpuBackend
from .delegate import DelegateBackend
from .htp import HtpBackend
from .protocol import Backend, BuildSite, Subject

BACKENDS: list[type[Backend]] = [DelegateBackend, CpuBackend, HtpBackend]
"""A subject goes to the first that claims it."""


def _refuse_lookalikes(model: Model, site: BuildSite) -> None:
    """Refuse files that no backend can build. One that is missing is for its backend to report."""
    files = []
    for written in model._paths:
        with suppress(UsageError):
            files.append(locate(written, site.folders, "model"))
    for file in files:
        if file.is_file():
            refuse_as_model(file, site.settings.cache)


def backend_for(subject: Subject, site: BuildSite) -> Backend:
    """The backend that runs this model or binary on the site's device."""
    if isinstance(subject, Model):
        _refuse_lookalikes(subject, site)
    return next(kind for kind in BACKENDS if kind.claims(subject, site))(site)

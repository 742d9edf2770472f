"""A run's account as it is kept on disk: the record, and the summary beside it."""

from ..records.recorder import Recorder
from ..reports.markdown import write_summary


class RunAccount(Recorder):
    """The record of a run of either front, whose summary is written from it at the end."""

    def finish(self) -> None:
        super().finish()
        write_summary(self.record, self.path)

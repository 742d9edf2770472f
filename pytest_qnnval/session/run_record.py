"""A run's account as it is kept on disk: the record, and the summary beside it."""

from contextlib import suppress
from pathlib import Path

from ..errors import QnnvalError
from ..records.record import FILE_NAME, Entry
from ..records.recorder import Recorder, new_record
from ..reports.markdown import write_summary
from . import account


class RunRecord(Recorder):
    """The record of a run of pytest or of a command, whose summary is written from it at the end."""

    def put(self, *entries: Entry) -> None:
        """Add finished entries. One for a test that already has an entry is merged with that."""
        settled = []
        for entry in entries:
            earlier = self.finished(entry.key)
            settled.append(account.merged(earlier, entry) if earlier else entry)
        super().put(*settled)

    def finish(self) -> None:
        """Settle the run's verdict, and write the record and its summary."""
        self.record.verdict = account.verdict_of_run(self.record)
        super().finish()
        write_summary(self.record, self.path)


def leave_refusal(run_folder: Path, project: Path, cause: str) -> None:
    """Record that a run was refused, if it has no record and there are earlier ones that could pass for its own."""
    with suppress(QnnvalError, OSError):  # the refusal itself is what the user has to see
        has_earlier_runs = any(run_folder.parent.glob(f"*/{FILE_NAME}"))
        if has_earlier_runs and not (run_folder / FILE_NAME).exists():
            kept = RunRecord(run_folder, new_record(project))
            account.refuse_run(kept.record, cause)
            kept.finish()

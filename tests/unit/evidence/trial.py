"""The oracle's account of a story beside what was seen of it, as the promises ask for them."""

import re
from dataclasses import dataclass

from . import project
from .oracle.runs import Expected, expect
from .oracle.standing import standing_of
from .playing import SeenRun
from .story import Bytes, CommandRun, PytestRun, RefusedRun


@dataclass
class Played:
    """One run: what was asked, what the oracle expects, and what was seen."""

    label: str
    run: PytestRun | CommandRun | RefusedRun
    expected: Expected
    seen: SeenRun

    @property
    def verdict(self):
        return (self.seen.record or {}).get("verdict")

    @property
    def entries(self):
        return (self.seen.record or {}).get("tests", [])

    def entries_of(self, outcome):
        on_device = [entry for entry in self.entries if entry["device"]["name"] == outcome.device]
        return [entry for entry in on_device if isinstance(self.run, CommandRun) or outcome.name in entry["test"]]

    def verdicts(self):
        """Each of the oracle's outcomes, with the verdict of its entry."""
        for outcome in self.expected.outcomes:
            for entry in self.entries_of(outcome):
                yield outcome, entry["verdict"]


class Trial:
    """A story, the oracle's account of it, and what was seen."""

    def __init__(self, story, seen):
        expected = expect(story)
        self.story, self.seen = story, seen
        self.runs = [Played(f"run {n}", run, expected[n], seen.runs[n]) for n, run in enumerate(story.runs)]
        self.released = self.runs[story.released]
        self.standings = {binary: standing_of(story, expected, binary) for binary in story.binaries}
        self.shipped = {path: content for path, content in seen.exported.items() if path.startswith("ship/")}

    def runs_of(self, *kinds):
        return [each for each in self.runs if isinstance(each.run, kinds)]

    def context_of(self, binary, **changes):
        return project.context_of(Bytes.of(binary, self.released.run), **changes)

    def exported_paths(self, binary):
        """The files in ship/ that hold a binary's context. The zips are not compressed."""
        return [path for path, content in self.shipped.items() if self.context_of(binary) in content]

    def releases(self, binary):
        """The commands that let a binary through."""
        found = ["export"] if self.exported_paths(binary) else []
        if self.seen.verify.passes(binary):
            found.append("verify")
        if self.seen.verify_wrapped and binary.has_twin and self.seen.verify_wrapped.passes(binary):
            found.append("verify of a container around it")
        return found

    def released_although(self, is_barred):
        for binary, standing in self.standings.items():
            if is_barred(standing) and self.releases(binary):
                yield f"{binary.name} gets through {', '.join(self.releases(binary))}"

    def silent_successes(self, pattern):
        """The commands that release something without a word that matches."""
        if self.seen.export.status == 0 and not re.search(pattern, self.seen.export.text):
            yield f"export does not say {pattern!r}"
        verify = self.seen.verify
        if any(map(verify.passes, verify.paths)) and not re.search(pattern, verify.said.text):
            yield f"verify does not say {pattern!r}"

"""A story: binaries whose truth is known, tests of them, runs of those tests, and what happens to the files later."""

from dataclasses import dataclass

HARDWARE, EMULATOR = "phone", "emulator"
GRAPHS = ("first", "second")
LARGE_P = 2
"""Builds at this P state more memory than their budget."""


@dataclass(frozen=True)
class Binary:
    name: str
    model: str = "net"
    """`net`; `open`, which is the same with an open axis; `aimet`, of which a retraining changes only the encodings;
    `flat`, whose output is constant; or `duo`, which has two graphs."""
    frames: int | None = None
    """The size of the open axis."""
    p: int = 6
    form: str = "built"
    """`built` by the test, a `bare` file, or a container: `embedded`, `external`, `zip`, `folder`, a `pair` of
    contexts of which no test runs the second, or one whose context is `shared` with another model, weights and all."""
    fault: str | None = None
    """`wrong`, `crashing` or `slow`. A crash spares the twin."""
    faulty_run: int | None = None
    """The only run in which the fault shows. None for all."""
    faulty_place: str | None = None
    """The only place in which it shows: the `second` graph, or the `late` step of a whole loop. None for all."""

    def fault_in(self, run_number):
        return self.fault if self.faulty_run in (None, run_number) else None

    @property
    def graphs(self):
        """An only graph counts as the first."""
        return GRAPHS if self.model == "duo" else GRAPHS[:1]

    @property
    def is_built(self):
        return self.form == "built"

    @property
    def has_twin(self):
        """It then has a manifest too."""
        return self.form in ("built", "bare")


@dataclass(frozen=True)
class Step:
    """One use of `qnn`. The actions are the keys of `project.SOURCES`."""

    action: str
    binary: Binary
    baseline: Binary | None = None
    """Another binary of the story, in place of the same build without P."""
    has_nan_inputs: bool = False
    names_owner: bool = False
    """Whether a metric is given `binaries=`."""
    is_caught: bool = False
    loses_the_lab: bool = False
    graph: str | None = None
    loop: str | None = None
    """A loop for inputs. A `whole` one runs every graph, and ends in a late step on the last. A `short` one stays in
    the first graph, as does one that `raises`, `never_steps` or `never_ends`."""


@dataclass(frozen=True)
class Case:
    """A test that uses `qnn`."""

    name: str
    steps: tuple[Step, ...]
    ending: str = "returns"
    """A key of `project.ENDINGS`."""
    is_xfail: bool = False
    takes_qnn_p: bool = False
    """Whether the P of the story's first binary comes from the `qnn_p` fixture."""


@dataclass(frozen=True)
class PytestRun:
    devices: tuple[str, ...] = (HARDWARE,)
    is_gate: bool = False
    sdk: str = "new"
    retrainings: int = 0
    """How often the models' weights have been changed a little by now."""
    left_out: tuple[str, ...] = ()
    selector: str = "-k"
    """The option that leaves those tests out."""
    stops_early: bool = False
    other_test: str | None = None
    """A test without `qnn`, which `passes`, `fails` or `does not import`."""
    goes_on_after_collection: bool = False
    is_upgrade: bool = False
    is_against_previous: bool = False
    gives_p: bool = False
    is_prebuilt: bool = False


@dataclass(frozen=True)
class CommandRun:
    step: Step
    devices: tuple[str, ...] = (HARDWARE,)
    is_gate: bool = False


@dataclass(frozen=True)
class RefusedRun:
    option: str
    """What makes pytest run no test."""


@dataclass(frozen=True)
class Change:
    """What is done to a binary's files after the last run."""

    binary: Binary
    part: str
    """`context`, `container` or `manifest`."""


@dataclass(frozen=True)
class Story:
    binaries: tuple[Binary, ...]
    cases: tuple[Case, ...]
    runs: tuple[PytestRun | CommandRun | RefusedRun, ...]
    released: int = 0
    """The run that is exported and verified. The last is named by the results folder."""
    change: Change | None = None
    sdks_differ: bool = False
    """Whether the new SDK's builds give slightly other outputs than the old one's."""
    has_waiver: bool = False
    keeps_golden: bool = False
    loops_return_state: bool = False
    """Whether a loop's result changes with the least change of an output."""
    allows_result_change: bool = False

    @property
    def minds_drift(self):
        """Whether the waiver falls short for a loop whose outputs change."""
        return self.loops_return_state and not self.allows_result_change


@dataclass(frozen=True)
class Bytes:
    """One context binary. A build is other bytes with another SDK or other weights."""

    binary: Binary
    sdk: str = "old"
    retrainings: int = 0

    @classmethod
    def of(cls, binary, run):
        if binary.is_built and isinstance(run, PytestRun):
            return cls(binary, run.sdk, run.retrainings)
        return cls(binary)

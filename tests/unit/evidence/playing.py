"""Plays a story with the real pytest and `qnnval`, in this process, and keeps only what a user would see."""

import io
import json
import re
import sys
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pytest_qnnval.cli import main
from testbed.containers import archive

from . import project
from .story import Bytes, CommandRun, PytestRun, RefusedRun
from .vendor import Lab

UNCHECKED = "unchecked.bin"
_NEEDLESS_PLUGINS = "cacheprovider unraisableexception threadexception faulthandler logging doctest pastebin stepwise"
_NEEDLESS_PLUGINS += " debugging legacypath monkeypatch recwarn setupplan tmpdir unittest"
_PYTEST = ["-ppytest_qnnval.plugin", "--assert=plain", "--import-mode=importlib", "--capture=no", "--tb=no"]
_PYTEST += [f"-pno:{name}" for name in _NEEDLESS_PLUGINS.split()]
_PYTEST += ["--qnn-config=lab.toml"]


@dataclass
class Said:
    """A command line, and what came of it."""

    command: str
    status: int
    text: str

    def __str__(self):
        return f"$ {self.command}\n{self.text}[exit {self.status}]"


@dataclass
class SeenRun:
    said: Said
    folder: Path | None = None
    record: dict | None = None
    junit: ElementTree.Element | None = None
    building: Said | None = None


@dataclass
class Verified:
    """One `qnnval verify` of several files."""

    said: Said
    paths: dict

    def part_about(self, key):
        """The headline for one file, and the indented lines under it."""
        found = re.search(rf"(?m)^(PASS|FAIL) +{re.escape(str(self.paths[key]))}(:.*)?$(\n .*)*", self.said.text)
        return found[0] if found else ""

    def passes(self, key):
        return self.part_about(key).startswith("PASS")


@dataclass
class Seen:
    runs: list[SeenRun] = field(default_factory=list)
    diff: Said | None = None
    """Of the last two runs."""
    checked_files: dict = field(default_factory=dict)
    """The contents of each binary's files, before any change."""
    export: Said | None = None
    exported: dict = field(default_factory=dict)
    """The contents of the export, by relative path."""
    verify_export: Said | None = None
    verify: Verified | None = None
    verify_on_hardware: Verified | None = None
    verify_wrapped: Verified | None = None
    """Of containers that no run saw, around bare contexts."""
    verify_packages: Verified | None = None
    """Of a folder and a zip that hold such a container, and a binary that was never checked."""
    transcript: list[Said] = field(default_factory=list)


def _files_in(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


class Player:
    """Works in the current folder, which is empty at first."""

    def __init__(self, story, shared):
        self._story, self._shared, self._seen = story, shared, Seen()

    def _call(self, name, function, arguments):
        arguments, text = [str(each) for each in arguments], io.StringIO()
        with redirect_stdout(text), redirect_stderr(text):
            status = int(function(arguments))
        self._seen.transcript.append(Said(" ".join([name, *arguments]), status, text.getvalue()))
        return self._seen.transcript[-1]

    def _qnnval(self, *arguments):
        return self._call("qnnval", main, arguments)

    def _pytest(self, *arguments):
        try:
            return self._call("pytest", lambda given: pytest.main([*_PYTEST, *given]), arguments)
        finally:
            for file in (project.TESTS, project.OTHER_TESTS):
                sys.modules.pop(Path(file).stem, None)

    def play(self):
        story = self._story
        Lab.story, Lab.run_number = story, None
        self._write_files()
        for number, run in enumerate(story.runs):
            self._seen.runs.append(self._play_run(number, run))
        if len(story.runs) > 1 and getattr(story.runs[-1], "is_against_previous", False):
            old, new = (run.folder for run in self._seen.runs[-2:])
            self._seen.diff = self._qnnval("diff", old, new, "--config=lab.toml", "--results=diffs")
        self._release()
        return self._seen

    def _write_files(self):
        project.write_surroundings(self._story, self._shared)
        project.write_models(self._story, 0)
        for binary in (binary for binary in self._story.binaries if not binary.is_built):
            Path(binary.name).mkdir()
            for command in project.build_commands(binary):
                said = self._qnnval(*command)
                assert said.status == 0, said
            if binary.form != "bare":
                project.write_container(project.path_of(binary), binary.form, project.context_of(Bytes(binary)))
        self._seen.transcript.clear()

    def _play_run(self, number, run):
        before, junit = set(Path(project.RESULTS).glob("*/record.json")), Path(f"junit-{number}.xml")
        reporting = [f"--qnn-results={project.RESULTS}", f"--junitxml={junit}"]
        Lab.run_number = number
        if isinstance(run, CommandRun):
            with Lab.unplugged() if run.step.loses_the_lab else nullcontext():
                seen = SeenRun(self._qnnval(*project.command_line(run, number)))
        elif isinstance(run, RefusedRun):
            project.write_tests(self._story, PytestRun())
            seen = SeenRun(self._pytest(*reporting, run.option))
        else:
            seen = self._play_tests(number, run, reporting)
        for file in set(Path(project.RESULTS).glob("*/record.json")) - before:
            seen.folder, seen.record = file.parent, json.loads(file.read_text())
        if junit.exists():
            seen.junit = ElementTree.parse(junit).getroot()
        return seen

    def _play_tests(self, number, run, reporting):
        project.write_tests(self._story, run)
        options, building = project.build_options(self._story, run), None
        if run.is_prebuilt:
            options.append(f"--qnn-builds=builds-{number}")
            Path(f"builds-{number}").mkdir()
            Lab.run_number = None
            building = self._pytest("--qnn-build-only", *options)
            Lab.run_number = number
        previous = self._seen.runs[-1].folder if number else None
        said = self._pytest(*reporting, *options, *project.lab_options(self._story, run, previous))
        return SeenRun(said, building=building)

    def _release(self):
        story, seen = self._story, self._seen
        run, is_last = story.runs[story.released], story.released == len(story.runs) - 1
        record = project.RESULTS if is_last else seen.runs[story.released].folder
        paths = {binary: self._file_to_verify(binary, run) for binary in story.binaries}
        seen.checked_files = {binary: list(map(Path.read_bytes, project.files_of(binary))) for binary in paths}
        if story.change:
            project.apply_change(story.change, run)
        seen.export = self._qnnval("export", record, "-o", "release")
        seen.exported = _files_in("release")
        if shipped := [path for path in sorted(Path("release").glob("ship/*/*")) if _is_to_verify(path)]:
            seen.verify_export = self._qnnval("verify", *shipped, "--record=release")
        seen.verify = self._verify(paths, record)
        if any(map(seen.verify.passes, paths)):
            seen.verify_on_hardware = self._verify(paths, record, "--require-hardware")
        bare = {binary: path.read_bytes() for binary, path in paths.items() if binary.has_twin}
        if bare:
            seen.verify_wrapped = self._verify(_wrapped(bare), record)
        if passing := [context for binary, context in bare.items() if seen.verify.passes(binary)]:
            seen.verify_packages = self._verify(_packages(passing[0]), record)

    @staticmethod
    def _file_to_verify(binary, run):
        """Of a build, the user's own copy."""
        if not binary.is_built:
            return project.path_of(binary)
        copy = Path(binary.name, "copy.bin")
        copy.parent.mkdir()
        copy.write_bytes(project.context_of(Bytes.of(binary, run)))
        return copy

    def _verify(self, paths, record, *options):
        return Verified(self._qnnval("verify", *paths.values(), "--record", record, *options), paths)


def _is_to_verify(path):
    """Not a manifest, a config, or a context that lies beside its container."""
    return path.is_dir() or (path.suffix in (".bin", ".onnx", ".zip") and path.name != "model.bin")


def _wrapped(contexts):
    paths = {binary: Path("wrapped", binary.name, "app.onnx") for binary in contexts}
    for binary, path in paths.items():
        project.write_container(path, "embedded", contexts[binary])
    return paths


def _packages(context):
    project.write_container(Path("app/assets"), "folder", context)
    Path("app/assets", UNCHECKED).write_bytes(context.replace(b'"retrainings":', b'"retrainings":9'))
    return {"folder": Path("app"), "zip": archive("app.apk", _files_in("app"))}

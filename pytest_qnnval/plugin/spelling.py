"""Making `--qnn-sdk PATH` mean the same as `--qnn-sdk=PATH`.

pytest looks for its configuration before it knows any plugin's options, so it takes such a PATH for a test and may
end up in another project, or in none. No hook runs early enough to prevent that, so pytest is started again.
"""

import os
import shlex
from collections.abc import Collection, Sequence

import pytest

_VARIABLE = "PYTEST_ADDOPTS"
_MADE_BY_THE_RUN = ("--qnn-builds", "--qnn-results")


def joined(arguments: Sequence[str], options: Collection[str], always: Collection[str] = ()) -> list[str]:
    """The arguments, with `=` between each of these options and a value that is an existing path.

    The options in `always` are joined with a path that does not exist yet too.
    """
    result: list[str] = []
    for argument in map(str, arguments):
        follows_option = bool(result) and result[-1] in options and "--" not in result
        is_new_path = follows_option and result[-1] in always and not argument.startswith("-")
        if is_new_path or (follows_option and os.path.exists(argument)):
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result


class Restart:
    """A plugin that runs pytest with the arguments joined, in place of the run that was misled by them."""

    def __init__(self, config: pytest.Config, options: Collection[str]) -> None:
        given = config.invocation_params.args
        added = shlex.split(os.environ.get(_VARIABLE, ""))
        # xdist's workers parse the arguments later, when the run has made its folders, and cannot start again.
        known = vars(config.known_args_namespace)
        always = _MADE_BY_THE_RUN if known.get("numprocesses") or known.get("tx") else ()
        self._arguments = joined(given, options, always)
        self._added = joined(added, options, always)
        self.is_needed = len(self._arguments) + len(self._added) < len(given) + len(added)
        """Whether any option was joined with its value."""

    def take_over(self, config: pytest.Config, parser: pytest.Parser, arguments: list[str]) -> None:
        """Register to run in place of the misled run, and leave that nothing to load, capture or measure."""
        arguments.clear()
        idle = {"capture": "no", "noconftest": True, "confcutdir": config.known_args_namespace.confcutdir}
        vars(config.known_args_namespace).update(vars(parser.parse_known_args([])), **idle)
        config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        with pytest.MonkeyPatch.context() as patch:
            if self._added:
                patch.setenv(_VARIABLE, shlex.join(self._added))
            return pytest.main(self._arguments, plugins=config.invocation_params.plugins)

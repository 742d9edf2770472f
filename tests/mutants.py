"""python -m tests.mutants [WORKERS]: how many small faults in the code that decides verdicts its unit tests miss.

mutmut makes the faults, in the modules that pyproject.toml names under [tool.mutmut].
"""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
WORK = ROOT / ".mutants"
MOST_ALIVE = 0.10


def copy_project():
    """Always afresh, so that no result of an earlier run is counted."""
    shutil.rmtree(WORK, ignore_errors=True)
    for folder in ("pytest_qnnval", "tests"):
        shutil.copytree(ROOT / folder, WORK / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", WORK)
    (WORK / "tmp").mkdir()


def expose_properties(module):
    """mutmut leaves decorated methods alone, so each `@property` is respelt as `name = property(name)`."""
    source = module.read_text()
    lines = source.splitlines()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and list(map(ast.unparse, node.decorator_list)) == ["property"]:
            lines[node.decorator_list[0].lineno - 1] = ""
            lines[node.end_lineno - 1] += f"\n{' ' * node.col_offset}{node.name} = property({node.name})"
    module.write_text("\n".join(lines) + "\n")


def mutmut(*arguments, **options):
    # No plugin is loaded, since each would be loaded again for every mutant.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(WORK / "tmp")}
    command = [sys.executable, "-m", "mutmut", *arguments]
    return subprocess.run(command, cwd=WORK, env=environment, check=True, text=True, **options).stdout


def count():
    """All mutants, and those alive, by module. One is alive unless a test failed, so also if no test reaches it."""
    total, alive = Counter(), Counter()
    for line in mutmut("results", "--all", "true", capture_output=True).splitlines():
        name, status = line.strip().split(": ")
        module = name.rpartition(".")[0]
        total[module] += 1
        if status != "killed":
            alive[module] += 1
            print(f"{status}: {name}")
    return total, alive


def main(workers="1"):
    copy_project()
    modules = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["mutmut"]["only_mutate"]
    for module in modules:
        expose_properties(WORK / module)
    # mutmut first breaks every function, and stops unless a test fails. So the tests do import its copy.
    mutmut("run", "--max-children", workers)
    total, alive = count()
    print(f"\nTo see one: cd {WORK} && {sys.executable} -m mutmut show NAME\n")
    for module in sorted(total):
        print(f"{module:40}{alive[module]:4} of {total[module]:4} alive")
    if len(total) != len(modules):
        sys.exit(f"Only {len(total)} of the {len(modules)} modules were mutated.")
    share = alive.total() / total.total()
    print(f"{'all':40}{alive.total():4} of {total.total():4} alive ({share:.1%})")
    if share > MOST_ALIVE:
        sys.exit(f"More than {MOST_ALIVE:.0%} of the mutants are alive.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Helpers for tests in any folder: they run programs, and the examples of the docs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
needs_gensim = pytest.mark.skipif(sys.version_info >= (3, 14), reason="gensim has no build here")


def unavailable(reason):
    """Skip a test whose tool is missing. In CI, which must have every tool, fail it instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_program(name):
    """Return the path of a program, without which the test cannot run."""
    return shutil.which(name) or unavailable(f"{name} is not installed")


def run(*command, **options):
    """Run a command, assert that it succeeds, and return the process with its output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def run_python(code, **environment):
    """Run Python code in a fresh process, with these variables added to its environment."""
    return run(sys.executable, "-c", code, env=os.environ | environment, cwd=ROOT)


def from_the_docs(page, name):
    """Run the example of that page which defines the function or class `name`, and return that."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (code,) = (code for code in examples if re.search(rf"^(def|class) {name}\(", code, re.M))
    names = {"__name__": __name__}
    exec(compile(code, page, "exec"), names)
    return names[name]


def uv(*arguments, **options):
    """Run the package installer uv, and assert that it succeeds."""
    return run(sys.executable, "-m", "uv", *arguments, **options)


def installed_apart(requirement):
    """Install one package into an otherwise empty folder, and return that for PYTHONPATH."""
    folder = ROOT / "build/packages" / requirement
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", folder, requirement)
    return folder


def copy_source(to, *left_out):
    """Copy the checkout, without what it has built and without these top-level folders."""

    def junk(folder, names):
        # These names count only at the root, since the probes have a package named runs.
        at_the_root = ("build", "runs", *left_out) if ROOT.samefile(folder) else ()
        return shutil.ignore_patterns(".*", "*.so", "*.egg-info", *at_the_root)(folder, names)

    return shutil.copytree(ROOT, to, symlinks=True, ignore=junk)

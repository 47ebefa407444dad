import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
needs_gensim = pytest.mark.skipif(sys.version_info >= (3, 14), reason="gensim has no build here")


def unavailable(reason):
    """A user's machine may lack a tool; CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def run_python(code, **environment):
    return run(sys.executable, "-c", code, env=os.environ | environment, cwd=ROOT)


def from_the_docs(page, name):
    """Run the example of that page which defines the function or class `name`, and return that."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (code,) = (code for code in examples if re.search(rf"^(def|class) {name}\(", code, re.M))
    names = {"__name__": __name__}
    exec(compile(code, page, "exec"), names)
    return names[name]


@cache
def rotation():
    """Which cases the sample takes. It changes with each commit, so that all get their turn."""
    if chosen := os.environ.get("HYPERBOLIC_TEST_ROTATION"):
        return int(chosen)
    with suppress(OSError, subprocess.CalledProcessError):  # Not every copy is a clone.
        command = "git", "rev-parse", "HEAD"
        return int(subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL)[:7], 16)
    return 0


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", *arguments, **options)


def installed_apart(requirement):
    """A folder with just that package, for PYTHONPATH."""
    folder = ROOT / "build/packages" / requirement
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", folder, requirement)
    return folder

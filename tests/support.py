import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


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

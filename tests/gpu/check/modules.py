"""Builds the compiled modules in place, unless this Python has some that match the sources."""

import os
import runpy
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import suppress

import torch

from tests.support import ROOT

stamps = runpy.run_path(str(ROOT / "csrc/stamps.py"))
# A module from another machine may need a later C library, or lack the code for this card.
TRIALS = {
    "_cpu": "import hyperbolic._cpu",
    "_cuda": "import torch; from hyperbolic._core import backends; "
    "backends.load_for('cuda', torch.device('cuda', 0))",
}


def is_current(name):
    module = ROOT / "hyperbolic" / f"{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
    return stamps["is_current"](module, ROOT)


class Build:
    """Runs in the background, since nvcc takes a while and Triton's checks need not wait."""

    def __init__(self, names, log, deadline):
        self._names, self._log, self._deadline = names, log, deadline
        self._process, self._is_stopped = None, False
        self.summary, self._failure = "not built in time", "the modules were not built in time"
        self._thread = threading.Thread(target=self._build, daemon=True)
        self._thread.start()

    def failure(self):
        """Wait for the build, and return None if the modules can be used, or else why not."""
        self._thread.join(max(self._deadline - time.monotonic(), 0))
        return self._failure

    def stop(self):
        self._is_stopped = True
        if self._process and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _build(self):
        start = time.monotonic()
        if self._are_usable():
            self.summary, self._failure = "built beforehand", None
            return
        # Without --force, the build would go by file times.
        self._succeeds("setup.py", "--quiet", "build_ext", "--inplace", "--force")
        if self._are_usable():
            self.summary, self._failure = f"built in {time.monotonic() - start:.0f} s", None
        elif not self._is_stopped:
            self.summary, self._failure = "NOT BUILT", "the modules could not be built or loaded"

    def _are_usable(self):
        trial = "; ".join(TRIALS[name] for name in self._names)
        return all(map(is_current, self._names)) and self._succeeds("-c", trial)

    def _succeeds(self, *arguments):
        if self._is_stopped:
            return False
        environment = os.environ | {"HYPERBOLIC_BUILD_CUDA": "0"}
        if "_cuda" in self._names:  # Each further target would cost as much time again.
            cards = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
            targets = ";".join(sorted({f"{major}.{minor}" for major, minor in cards}))
            environment |= {"HYPERBOLIC_BUILD_CUDA": "1", "TORCH_CUDA_ARCH_LIST": targets}
        with self._log.open("a") as log:
            options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
            command = sys.executable, *arguments
            self._process = subprocess.Popen(command, start_new_session=True, **options)
        return self._process.wait() == 0

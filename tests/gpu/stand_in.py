"""A GPU that runs nothing. Triton binds, specialises, compiles, caches and launches as it would.

`install` changes the process for good, and must come before torch has looked for a driver.
"""

import ctypes
import os
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

import triton
from triton.backends.nvidia.driver import CudaDriver, include_dirs

# KiB of shared memory that a block may have, by compute capability.
SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227, 120: 99}
STREAM = 0x5EED


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    )


class StandIn:
    def __init__(self, capability):
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, "libcuda.so.1")
        flags = "-std=gnu2x", "-w", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
        source = Path(__file__).with_name("libcuda.c")
        subprocess.run(["cc", *flags, f"-I{include_dirs[0]}", source, "-o", path], check=True)
        os.environ["TRITON_LIBCUDA_PATH"] = self._folder.name
        library = ctypes.CDLL(str(path))  # Whatever asks for libcuda.so.1 now gets this one.
        ctypes.c_int.in_dll(library, "shared_limit").value = 1024 * SHARED_KIB[capability]
        self.launches = ctypes.c_long.in_dll(library, "launches")
        self.last_launch = LaunchConfig.in_dll(library, "last_launch")
        self.on_launch = ctypes.c_void_p.in_dll(library, "on_launch")


def install(capability):
    stand_in = StandIn(capability)
    import torch

    torch.cuda.is_available = lambda: True
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.device_count = lambda: 1
    torch.cuda.current_device = lambda: 0
    torch.cuda.device = nullcontext
    torch.cuda.get_device_capability = lambda device=None: divmod(capability, 10)
    driver = CudaDriver()
    driver.get_current_stream = lambda device: STREAM
    triton.runtime.driver.set_active(driver)
    return stand_in

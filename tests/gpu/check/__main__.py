"""Checks, times or tunes the GPU back ends with the Python that is there, and installs nothing."""

import argparse
import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

COMMANDS = {"gpu-check": "basic", "gpu-check-hard": "hard", "gpu-tune": "tune"}
PACKAGES = "torch triton numpy setuptools pybind11 pytest mpmath filelock lazy_loader tqdm"
SECONDS = 450  # This leaves half a minute of the eight for the imports and the summary.
REHEARSAL_SECONDS = 3600


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("out", type=Path, help="the folder for the log and the results")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at small sizes")
    args = parser.parse_args()
    if missing := [name for name in PACKAGES.split() if not find_spec(name)]:
        sys.exit(f"{args.command}: these packages are missing: {', '.join(missing)}")

    # torch and Triton read these as they are imported. The workers already fill the cores.
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    os.environ["TRITON_INTERPRET"] = "1" if args.rehearse else "0"
    if args.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    from tests.gpu.check.session import Session

    if not args.rehearse and not torch.cuda.is_available():
        sys.exit(f"{args.command}: torch sees no CUDA GPU; `make gpu-rehearsal` runs on the CPU")
    command = import_module(f"tests.gpu.check.{COMMANDS[args.command]}")
    device, seconds = ("cpu", REHEARSAL_SECONDS) if args.rehearse else ("cuda", SECONDS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The workers must end with us.
    session = Session(args.command, device, args.out.resolve(), seconds)
    try:
        command.run(session)
    except BaseException as error:
        session.lines.append(f"STOPPED before its end, by {error!r}")
        raise
    finally:
        has_passed = session.close()
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()

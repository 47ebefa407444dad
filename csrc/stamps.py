"""Records which sources a module was built from, since file times do not survive a copy."""

import hashlib
from pathlib import Path


def digest(root: Path) -> str:
    """Return a hash of every file that the compiled modules depend on."""
    patterns = "setup.py", "csrc/*.py", "csrc/**/*.h", "csrc/**/*.cpp", "csrc/**/*.cu"
    total = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
        total.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return total.hexdigest()


def stamp_of(module: Path) -> Path:
    """Return the file beside `module` that holds the digest of its sources."""
    return module.with_suffix(".sha256")


def is_current(module: Path, root: Path) -> bool:
    """Return whether `module` exists, and was built from the sources that `root` has now."""
    stamp = stamp_of(module)
    return module.exists() and stamp.exists() and stamp.read_text("utf-8") == digest(root)

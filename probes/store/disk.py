"""Locates the cache, checks for free disk space, and explains a full disk."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from hyperbolic.probes.errors import InputError

_SPACE_HINT = "`hyperbolic cache` lists what can be cleared, and HYPERBOLIC_CACHE moves the cache"


def cache_folder() -> Path:
    """Return the folder that `HYPERBOLIC_CACHE` names, or else the user's cache folder."""
    chosen = os.environ.get("HYPERBOLIC_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("hyperbolic")


def nearest_existing(path: Path) -> Path:
    """Return the path if it exists, and otherwise its nearest ancestor that does."""
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def free_space(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def check_space(folder: Path, needed: int) -> None:
    if (free := free_space(folder)) < needed:
        raise InputError(
            f"not enough disk space in {folder}: {size_text(needed)} needed, "
            f"{size_text(free)} free. {_SPACE_HINT}"
        )


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """Turn the error of a full disk or an exceeded quota into an `InputError` with advice."""
    try:
        yield
    except OSError as error:
        if error.errno not in {errno.ENOSPC, errno.EDQUOT}:
            raise
        raise InputError(
            f"the disk is full at {path}. Make room, and run the same command: {_SPACE_HINT}"
        ) from error

"""Provides file locks between processes. The system releases a lock when its holder dies."""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hyperbolic.probes.errors import InputError

logger = logging.getLogger(__name__)

_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


class BusyError(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def locked(
    path: Path, *, shared: bool = False, wait: bool = True, chosen_by: str = "HYPERBOLIC_CACHE"
) -> Iterator[None]:
    """Hold a lock on a file for the duration of a `with` block.

    Args:
        path: The lock file. It and its folder are created if they are missing, and the holder of an
            exclusive lock may delete them.
        shared: Whether others may hold a shared lock at the same time.
        wait: Whether to wait for the lock. If false, a busy lock raises `BusyError`.
        chosen_by: The setting that moves the folder, for the message if it cannot hold locks.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if path.is_symlink():
                raise
            continue  # The last holder has just deleted the folder.
        try:
            _lock(descriptor, path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, wait, chosen_by)
            if _is_still_at(descriptor, path):
                yield
                return
        finally:
            os.close(descriptor)


def _lock(descriptor: int, path: Path, kind: int, wait: bool, chosen_by: str) -> None:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        if not wait:
            raise BusyError(path) from None
        logger.warning(f"waiting for another process, which holds {path}")
        fcntl.flock(descriptor, kind)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise InputError(
            f"the file system of {path.parent} cannot lock files ({error.strerror}): "
            f"set {chosen_by} to a folder on one that has flock, such as a local disk"
        ) from error


def _is_still_at(descriptor: int, path: Path) -> bool:
    """Return whether `path` still names the open file, which its last holder may have deleted."""
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False

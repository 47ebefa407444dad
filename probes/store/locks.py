"""Locks between processes. The system lets go of one when its holder dies."""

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
    """Another holder has the lock."""


@contextmanager
def locked(
    path: Path, *, shared: bool = False, wait: bool = True, chosen_by: str = "HYPERBOLIC_CACHE"
) -> Iterator[None]:
    """Makes the file and its folder if they are missing. A sole holder may delete them.

    Without `wait`, it raises `BusyError`. `chosen_by` is the setting that moves the folder.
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
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False

"""Manages files, hashes, locks and the cache, and chooses the devices and workers for a job."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

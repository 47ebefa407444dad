"""Where things are kept and where they run: files, hashes, the cache, devices and workers."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

"""The gradient that comes in for each pair's value. It is read as stored targets are."""

from hyperbolic.kernels.triton.targets import stored

STATS = 0
prepare, start, read, advance = stored.prepare, stored.start, stored.read, stored.advance

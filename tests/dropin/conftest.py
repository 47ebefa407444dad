"""Imports the drop-in first, since on the newest torch `import geoopt` works only after it."""

import hyperbolic.geoopt  # noqa: F401

import hyperbolic.geoopt  # noqa: F401 (on the newest torch, `import geoopt` works only after it)

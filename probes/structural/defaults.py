"""Holds the default settings of a run, for both the Python functions and the command line."""

PROBE, TASK = "poincare", "distance"
RANK, CURVATURE, SEED = 64, 1.0, 0
NORMALIZE, INITIAL_SCALE = "none", 1.0

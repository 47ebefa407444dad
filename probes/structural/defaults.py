"""Holds the default settings of a run, for both the Python functions and the command line."""

PROBE, TASK = "poincare", "distance"
LOSS = "softmax"  # This is the distance task's loss. Every other task has only one.
RANK, CURVATURE, SEED = 64, 1.0, 0
NORMALIZE, INITIAL_SCALE = "none", 1.0

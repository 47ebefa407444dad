"""What a run takes unless it is told otherwise."""

PROBE, TASK = "poincare", "distance"
RANK, CURVATURE, SEED = 64, 1.0, 0
NORMALIZE, INITIAL_SCALE = "none", 1.0

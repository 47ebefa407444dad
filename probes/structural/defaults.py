"""What a run takes unless it is told otherwise."""

PROBE, TASK = "poincare", "distance"
RANK, CURVATURE, SEED = 64, 1.0, 0
EPOCHS, BATCH_SIZE, LEARNING_RATE = 40, 32, 1e-3
NORMALIZE, INITIAL_SCALE = "none", 1.0

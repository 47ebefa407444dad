"""Training: the batches, the schedule of learning rates, and the loop that fits probes."""

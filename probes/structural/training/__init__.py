"""Holds the batches, the learning-rate schedule, and the loop that trains probes."""

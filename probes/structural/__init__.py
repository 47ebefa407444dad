"""Structural probes: probes and tasks, training, scores, run folders, checkpoints and parsing."""

# This was the module of these names, where scripts and pickles still look for them.
from hyperbolic.probes.structural.classic import CLIP_RADIUS, EPS, PROBES, StructuralProbe
from hyperbolic.probes.structural.names import TASKS

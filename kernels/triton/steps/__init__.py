"""An optimiser's step."""

"""Draws figures, and builds the one-page HTML report that sweeps and tense studies share."""

"""Figures for papers, and the one-page HTML report that sweeps and the tense study share."""

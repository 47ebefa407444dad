"""Whole runs: their settings, inputs and folders, and the functions behind the commands."""

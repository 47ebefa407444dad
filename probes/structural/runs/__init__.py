"""Holds the settings, inputs and folder of a run, and the functions behind the commands."""

"""Trains and compares many structural probes, with controls, intervals and a report."""

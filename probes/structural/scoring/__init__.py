"""Computes a task's metrics and their confidence intervals, and detects failed training."""

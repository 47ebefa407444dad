"""Scoring: a task's metrics, their confidence intervals, and the signs that a run failed."""

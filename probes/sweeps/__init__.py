"""Many structural probes at once, with controls, intervals and a report."""

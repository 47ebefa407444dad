"""The Triton back end: Gram tiles on tensor cores, with close pairs repaired from differences."""

"""Row ops: one skeleton, and the coefficients of each op."""

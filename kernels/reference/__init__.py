"""The reference back end: the ops in plain PyTorch, computed in float64.

These short formulas define what the kernels compute. They also serve devices that have no kernel,
and supply the second derivatives and forward-mode derivatives of every back end.

`torch.where` passes a gradient through both of its branches, and 0 times infinity is NaN. So where
a branch is not used, the formulas replace its inputs by a harmless value, usually 1.
"""

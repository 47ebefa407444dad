"""The ops in plain PyTorch: float64 inside, differentiable to any order, and short.

They define what the kernels compute, serve devices that have no kernel, and supply the second
derivatives and forward-mode derivatives of every back end.
"""

"""`lorentz.attention`: for each query, the midpoint of the values under a softmax over the keys.

- `arguments.py` and `masks.py` check the user's arguments, and flatten their batch into a call.
- `call.py` has the call, and `op.py` runs it on a back end's fused kernels.
- `blocks.py` serves a back end that has none, with a block of rows at a time.

csrc/ops/attention.h gives the formulas, and says how the kernels keep float32 exact.
"""

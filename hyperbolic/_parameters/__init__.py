"""The code that the embedding tables, `hyperbolic.optim` and the geoopt drop-in share.

`spaces.py` finds the space that a parameter lies in, `shards.py` finds this process's part of a
sharded one, and `updates.py` takes an optimiser's step on a group of them. For that, `arrays.py`
checks each one's arrays, and `batches.py` gathers them into few kernel calls.
"""

"""The ops, one to a file, for both geometries. `cdist.py` is the shortest one to start with.

An op's file holds three things:

- Its call: a named tuple of its arguments, already checked and in their simplest shapes.
- A subclass of `Op`, which allocates the results and launches the kernels by name.
- The function behind the public ones, which checks the user's arguments and builds the call.
"""

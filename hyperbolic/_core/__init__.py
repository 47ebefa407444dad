"""The dispatch that takes any op's call to a back end. It imports no op.

A call takes one of two routes. An eager call on ordinary tensors goes straight to the back end
(`bypass.py`). Any other goes through torch's dispatcher (`autograd.py` and `library.py`).
"""

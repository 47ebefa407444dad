"""Holds the probes, which are trainable maps from word vectors to points in a space.

A probe asks its task for the loss and the predictions. `base.py` is the interface, and
`registry.py` finds a probe by its name.
"""

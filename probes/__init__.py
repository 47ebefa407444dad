"""Probes of what a language model knows. Everything that a command does is a function here.

`__init__.pyi` lists the names. Each one's module loads on first use, since some are slow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

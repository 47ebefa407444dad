"""Tests whether a sentence vector encodes the main clause's tense (Bacon and Regier, 2018).

`__init__.pyi` lists the public names. Each name's module is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""A toolkit for probing what a language model knows. Each command is also a function here.

`__init__.pyi` lists the public names. The module of each name is imported on first use, because
some of those imports are slow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

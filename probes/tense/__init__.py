"""Does a sentence vector know the tense of the main clause? After Bacon and Regier (2018)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Presents results to people, as tables, figures and an HTML page.

`latex` and `write` take what `fovjax.evaluate` returns. They are imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""fovjax predicts where a viewer of 360° video will look, 1 to 10 seconds ahead.

The public names are imported on first use, so that `fovjax --help` need not load JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Self-organizing maps for PyTorch, with geodesics that follow the data's density.

The public names are listed in `__init__.pyi`. Each loads on first use, so that `--help` needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Data frames and table files, and their encoding as a model's features.

Only `columns` and `files` import pyarrow when they load, so that a map starts without it.
"""

import lazy_loader  # type: ignore[import-untyped]

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"files": ["read_table"]})

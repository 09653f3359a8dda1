"""Filling gaps, since distances between rows need all their values."""

import numpy as np
import torch
from torch import Tensor

from ..data.arrays import ArrayLike
from ..data.samples import Samples
from ..maps import SOM
from ..ops.search.euclidean import Search
from ..ops.statistics import median
from ..ops.sync import nonzero_without_sync
from ..tables.encoder import TableEncoder
from ..tables.frames import MISSING_CATEGORY, is_frame


def marks_gaps(x: ArrayLike) -> bool:
    """Whether `x` is of a type in which gaps are usual: a frame, a masked array or one from xarray."""
    return is_frame(x) or np.ma.isMaskedArray(x) or hasattr(x, "dims")


def blank_rows(x: Tensor, encoder: TableEncoder | None) -> Tensor:
    """Which of the encoded rows `x` `(N, D)` have neither a number nor a known category."""
    blank = x.isnan()
    if encoder is not None and encoder.categories:
        values = [value for name in encoder.names for value in encoder.categories.get(name, [None])]
        is_category = blank.new_tensor([value is not None for value in values])
        blank |= (is_category & (x == 0)) | blank.new_tensor([value == MISSING_CATEGORY for value in values])
    return blank.all(1)


def exclude_blank_rows(data: Samples, encoder: TableEncoder | None) -> None:
    """Give weight 0 to blank rows whose gaps are encoded as a category. Rows of only NaN have it already."""
    if encoder is not None and any(MISSING_CATEGORY in known for known in encoder.categories.values()):
        (blank,) = torch.where(data.map(lambda rows: blank_rows(rows, encoder), torch.bool))
        if len(blank) == len(data):
            raise ValueError("x must have at least one value, but all are missing")
        if len(blank):
            data.exclude(blank)


def impute_missing(x: Tensor, seed: int) -> Tensor:
    """`x` `(N, D)` with each NaN imputed by a map of the standardized columns.

    An estimate is rounded to the nearest value in its column, so that a discrete column stays discrete.
    """
    side, empty = min(20, max(2, round(len(x) ** 0.5 / 2))), x.isnan().all(0)
    x = x.masked_fill(empty, 0)
    x = x.where(~x.isnan().all(1, keepdim=True), median(x))
    with torch.device(x.device):
        som = SOM((side, side), sigma=(side / 4, 0.5), missing=True, standardize=True, seed=seed)
    estimates = som.to(x.dtype).fit(x).impute(x).T.contiguous()
    values = x.T.nan_to_num(torch.inf).contiguous().sort(1).values
    places = torch.searchsorted((values[:, :-1] + values[:, 1:]) / 2, estimates)
    return x.where(~x.isnan(), values.gather(1, places).T)


def filled(x: Tensor, examples: Tensor, scale: Tensor | float = 1) -> Tensor:
    """`x` with each row's gaps taken from the nearest of the complete rows `examples`, after scaling."""
    rows = nonzero_without_sync(x.sum(1).isnan())
    if not len(rows):
        return x
    nearest = Search(examples / scale, missing=True)(x[rows] / scale)[:, 0]
    return x.index_put((rows,), x[rows].where(~x[rows].isnan(), examples[nearest]))

"""Imputing missing values, since density estimation needs complete rows."""

import torch
from torch import Tensor

from ..maps import SOM


def impute_missing(x: Tensor, seed: int | None = 0) -> Tensor:
    """`x` `(N, D)` with each NaN imputed by a map of the standardized columns."""
    mean = x.nanmean(0)
    std = (x - mean).square().nanmean(0).sqrt().clamp(min=torch.finfo(x.dtype).tiny)
    side = min(20, max(2, round(len(x) ** 0.5 / 2)))
    scaled = (x - mean) / std
    som = SOM((side, side), sigma=(side / 4, 0.5), missing=True, seed=seed).to(x.device).fit(scaled)
    return x.where(~x.isnan(), som.impute(scaled) * std + mean)

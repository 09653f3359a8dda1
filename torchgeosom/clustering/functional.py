"""`cluster`, the functional form of `GeodesicClustering`."""

import torch
from torch import Tensor

from ..choices import Scaling
from ..data.arrays import ArrayLike
from .model import GeodesicClustering


def cluster(
    x: ArrayLike,
    n_clusters: int | None = None,
    seed: int | None = 0,
    *,
    sample_weight: ArrayLike | None = None,
    noise: bool = False,
    scale: Scaling = "auto",
    missing: bool = False,
) -> Tensor:
    """Cluster the rows of `x` `(*, D)` on their own device. See `GeodesicClustering`, the model behind it.

    Returns:
        `(*,)` int64: 0 for the largest cluster, and so on. A row with no value gets -1, and with `noise`,
        so does an outlier.

    Example:
        >>> angle = torch.linspace(0, 6.28, 400)
        >>> ring = torch.stack([angle.cos(), angle.sin()], 1)
        >>> cluster(torch.cat([ring[::2], 2 * ring])).unique_consecutive().tolist()
        [1, 0]
    """
    with torch.device(x.device if isinstance(x, Tensor) else "cpu"):
        model = GeodesicClustering(n_clusters, seed, noise=noise, scale=scale, missing=missing)
    return model.fit_predict(x, sample_weight=sample_weight)

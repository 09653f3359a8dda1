"""Euclidean distance in the data's leading principal axes."""

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..ops.search.euclidean import Search
from ..ops.statistics import median, principal_axes
from ..saving import empty
from .base import Geometry, Query
from .euclidean import Euclidean

_PCA_ROWS = 2048


class PrincipalAxes(Geometry):
    """Distance in the leading principal axes, which is quicker in many features, and leaves out most noise.

    Args:
        axes: How many to keep. Rows with no more features than this are measured as they are.
        cosine: Scale each row to length 1 first, so that rows are ranked by their cosine distance.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM(4, metric=PrincipalAxes(8)).fit(x := torch.rand(200, 100))
        >>> som.weight.shape, som.geometry.reduce(x).shape
        (torch.Size([4, 100]), torch.Size([200, 8]))
    """

    centre: Tensor
    basis: Tensor
    streams = False

    def __init__(self, axes: int = 64, cosine: bool = False) -> None:
        super().__init__()
        self.axes, self.cosine = checks.count("axes", axes), checks.flag("cosine", cosine)
        self._buffers.update(centre=empty(), basis=empty())

    @property
    def allows_scaling(self) -> bool:
        return not self.cosine

    def fit(self, data: Samples, random: Random) -> None:
        x, weight = weighted_sample(data, _PCA_ROWS, random)
        x = self.project(x)
        self.centre, self.basis = median(x[:: 1 + len(x) // 64]), x.new_empty(0)
        if data.features > self.axes:
            x = x - self.centre
            x = (x - weight @ x) * weight.sqrt()[:, None]
            sketch = random.normal(data.features, self.axes, dtype=x.dtype)
            self.basis = principal_axes(x / x.abs().amax().clamp(min=1e-30), sketch)[1]

    def reduce(self, x: Tensor) -> Tensor:
        """The rows' coordinates on the axes, `(N, R)`."""
        x = self.project(x) - self.centre
        return x @ self.basis.to(x) if self.basis.numel() else x

    def project(self, x: Tensor) -> Tensor:
        return torch.nn.functional.normalize(x, dim=-1, eps=1e-30) if self.cosine else x

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        return Euclidean().distances(self.reduce(x), self.reduce(units))

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self.reduce(x) - self.reduce(units), dim=-1)

    def _search(self, units: Tensor, k: int) -> Query:
        search = Search(self.reduce(units), k)
        return lambda x: search(self.reduce(x))

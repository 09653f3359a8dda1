"""A user's distance function as a geometry."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows
from .base import Geometry


class Function(Geometry):
    """Distances from a function. It only chooses the BMUs: units still move straight toward means.

    Args:
        function: Maps rows `(N, D)` and units `(K, D)` to distances `(N, K)`. It gets the rows in chunks.
            A module is moved and saved with the map.
        missing: Pass NaN on to the function, and leave it out of the means.

    Example:
        >>> chebyshev = Function(lambda x, units: (x[:, None] - units).abs().amax(2))
        >>> chebyshev.distances(torch.tensor([[3.0, 4]]), torch.zeros(1, 2)).tolist()
        [[4.0]]
    """

    compares_columns = True  # Nothing is known about the function, so assume that it does.

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], missing: bool = False) -> None:
        super().__init__(missing)
        self.function = function

    def fit(self, data: Samples, random: Random) -> None:
        """Try the function, so that a faulty one is refused before the map changes."""
        x = sample_rows(data, 3, random.fork("function"))
        self.distances(x, x[:2].nan_to_num())

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        table = torch.as_tensor(self.function(x, units), dtype=units.dtype, device=units.device)
        if table.shape != (len(x), len(units)):
            raise ValueError(
                f"metric must map {tuple(x.shape)} and {tuple(units.shape)} to {(len(x), len(units))}, "
                f"got {tuple(table.shape)}"
            )
        return table.where(~table.isnan(), torch.inf)  # an undefined distance never makes a BMU

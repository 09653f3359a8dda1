"""What every geometry offers to the rules and to a fitted map."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..data.cells import Cells, Centres
from ..data.randomness import Random
from ..data.samples import Samples
from ..ops.runtime import chunks
from ..ops.search.scores import bottom_k
from ..ops.statistics import principal_axes
from ..ops.sync import to_device
from ..parts import Configurable, is_built_in
from ..saving import Fitted

Query = Callable[[Tensor], Tensor]

_PAIR_BLOCK = 64  # Rows per `distances` call in `paired`, which keeps only the diagonal of each table.
_EXACT_PCA_FEATURES = 48  # with more, a randomized PCA is faster


class Support(NamedTuple):
    """A finite set of points that stands for the data, such as a graph's vertices."""

    points: Tensor  # (V, D)
    mass: Tensor  # (V,): the share of the data that each stands for
    distances: Tensor  # (V, V)
    search: Query  # from (N, D) rows to their nearest point, (N, 1)
    power: float = 1  # A cell's centre minimises the sum of this power of the distances
    sample: Callable[[int, int], Tensor] | None = None  # draws from a density, given a count and a seed


class Geometry(Configurable, Fitted, ABC):
    """A way to measure rows against units. It is a module, so its buffers move and are saved with the map.

    A subclass defines `distances`. By default a unit may lie anywhere, it moves in a straight line, and a
    centre is a mean. Override `project`, `move`, `centres` and `initial_units` where that is wrong, and `fit`
    to learn from the data. `search`, `paired` and `error` follow from `distances`.

    A rule never asks which geometry it has. What it may need to know is declared in these attributes.

    Args:
        missing: Take NaN for a missing value, which moves no unit.

    Attributes:
        streams: Whether fitting on a stream's first batch is enough. If not, the geometry is fitted again at
            each batch, on a sample of the stream.
        median_centres: Whether a centre is a median, which an online rule reaches by steps of a fixed size.
        follows_data: Whether distances run along the training data, and so differ from one fit to the next.
        exponential: Whether distances span so many orders of magnitude that no threshold suits them.
        compares_columns: Whether a distance relates one column to another, as an angle or a time warp does.

    Example:
        >>> from torchgeosom import SOM
        >>> class Chebyshev(Geometry):
        ...     def distances(self, x, units):
        ...         return (x[:, None] - units).abs().amax(2)
        >>> SOM(1, metric=Chebyshev()).fit([[0.0, 0]]).distances([[3.0, 4]]).tolist()
        [[4.0]]
    """

    streams: ClassVar[bool] = True
    median_centres: ClassVar[bool] = False
    follows_data: ClassVar[bool] = False
    exponential: ClassVar[bool] = False
    compares_columns: ClassVar[bool] = False

    def __init__(self, missing: bool = False) -> None:
        super().__init__()
        self.missing = checks.flag("missing", missing)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value)

    @property
    def has_mean_centres(self) -> bool:
        """Whether a centre is the mean of the projected rows."""
        return type(self).centres is Geometry.centres

    @property
    def is_linear(self) -> bool:
        """Whether projected rows have Euclidean BMUs and mean centres, which a rotation leaves unchanged."""
        return False

    @property
    def allows_scaling(self) -> bool:
        """Whether a data frame may be standardized by default. A user's distance may need the raw scale."""
        return not self.compares_columns and is_built_in(self, "distances", "project", "move", "centres")

    @property
    def support(self) -> Support | None:
        """The finite set of points by which a fitted geometry represents the data, or None."""
        return None

    def fit(self, data: Samples, random: Random) -> None:
        """Learn what the geometry needs from the training rows, before any unit moves."""

    @abstractmethod
    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        """The distance of each row `(N, D)` from each unit `(K, D)`, as `(N, K)`."""

    def project(self, x: Tensor) -> Tensor:
        """The nearest points at which a unit may lie, such as directions of length 1."""
        return x

    def move(self, units: Tensor, x: Tensor, fraction: Tensor) -> Tensor:
        """Each unit, moved `fraction` `(K, 1)` of the way to its row of `x` `(K or 1, D)`."""
        if self.missing:
            x, units = x.where(~x.isnan(), units), units.where(~units.isnan(), x)
        return self.project(units.lerp(x, fraction))

    def centres(self, cells: Cells) -> Centres:
        """For each unit, the point that best represents the rows in its neighbourhood."""
        return cells.means()

    def initial_units(self, x: Tensor, weight: Tensor, coordinates: Tensor, random: Random) -> Tensor:
        """Lay a lattice on the principal axes of the rows, with their variances (Kohonen 2001).

        Args:
            x: Complete, projected rows, `(N, D)`.
            weight: Their weights, `(N,)`, which sum to 1.
            coordinates: The units' places on the lattice, `(K, d)`, on the CPU. Each axis has variance 1.
            random: The source of randomness.
        """
        mean, count = x[0] + weight @ (x - x[0]), coordinates.shape[1]
        wide = x.shape[1] > _EXACT_PCA_FEATURES
        sketch = random.normal(x.shape[1], count + 6, dtype=x.dtype) if wide else None
        variances, axes = principal_axes((x - mean).mul_(weight.sqrt()[:, None]), sketch)
        # Equal units may never separate. So if the data has fewer axes than the lattice, a little of each
        # spare lattice coordinate is added to the first one.
        rank = max(1, int((variances[:count] > 1e-8 * variances[0]).sum()))
        for spare in range(rank, count):
            coordinates[:, 0] += 0.13**spare * coordinates[:, spare]
        offsets = to_device(coordinates[:, :rank], x.device) @ (axes * variances.sqrt()).T[:rank]
        return self.project(mean + offsets)

    def search(self, units: Tensor, k: int) -> Query:
        """A function from `(N, D)` rows to their `k` nearest units, `(N, k)`. Ties go to the lowest index."""
        build = type(self)._search if is_built_in(self, "distances") else Geometry._search
        if not self.missing:
            return build(self, units, k)
        search = build(self, units.nan_to_num(), k)
        return lambda x: search(self._shared_columns(x, units[:1])[0])

    def search_with_errors(self, units: Tensor, k: int) -> Callable[[Tensor, Tensor], Tensor]:
        """As `search`, by the chi-square distance. The function also takes each value's inverse variance."""
        raise ValueError(f"errors have no meaning with a {type(self).__name__} geometry: use a Euclidean one")

    def paired(self, x: Tensor, units: Tensor) -> Tensor:
        """The distance of each row from the unit at the same index, `(N,)`. A single row pairs with all."""
        return self._paired(x, units) if is_built_in(self, "distances") else Geometry._paired(self, x, units)

    def error(self, x: Tensor, units: Tensor) -> Tensor:
        """Each row's quantization error. If `follows_data`, it is Euclidean, so that fits can be compared."""
        return torch.linalg.vector_norm(x - units, dim=-1) if self.follows_data else self.paired(x, units)

    def _shared_columns(self, x: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
        """A column that had no value in training is NaN in the units. Make it missing in the rows instead."""
        return (x + 0 * units[:1], units.nan_to_num()) if self.missing else (x, units)

    # Built-in geometries override these two methods with faster ones, which do not call `distances`. If a
    # user's subclass overrides `distances`, these general ones are used instead.

    def _search(self, units: Tensor, k: int) -> Query:
        def search(x: Tensor) -> Tensor:
            found = torch.empty(len(x), k, dtype=torch.int64, device=x.device)
            for rows in chunks(len(x), len(units), x.device):
                found[rows] = bottom_k(self.distances(x[rows], units), k)
            return found

        return search

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        if len(x) == 1:
            return self.distances(x, units)[0]
        blocks = zip(x.split(_PAIR_BLOCK), units.split(_PAIR_BLOCK), strict=True)
        return torch.cat([self.distances(*block).diagonal() for block in blocks])

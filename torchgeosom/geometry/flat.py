"""The flat geometries. Each metric comes with the centre, and the online step, that minimise it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from .. import checks
from ..data.distributed import SINGLE_PROCESS, Collectives
from ..lattice import Lattice
from ..ops.cells import add_to_cells
from ..ops.runtime import NARROW, chunks
from ..ops.search import Search, bottom_k
from ..ops.shared_medians import shared_medians
from ..ops.statistics import median
from ..ops.sync import any_without_sync

MetricName = Literal["euclidean", "cosine", "manhattan"]
Query = Callable[[Tensor], Tensor]


class Geometry(Protocol):
    """How far rows are from units."""

    def search(self, units: Tensor, k: int) -> Query:
        """A function from `(N, D)` rows to their `k` nearest units, `(N, k)`."""

    def table(self, units: Tensor) -> Query:
        """A function from `(N, D)` rows to their distances from all units, `(N, K)`."""

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """The distance from each row of `a` to its partner in `b`, `(N,)`."""


class Cells(NamedTuple):
    """A chunk of rows, assigned to units."""

    x: Tensor
    weight: Tensor | None
    winners: Tensor


@dataclass(frozen=True)
class Euclidean:
    """Straight lines. A centre is a mean.

    With `missing`, a row is measured over the features that it has, scaled up to the full number.
    """

    name: ClassVar[str] = "euclidean"
    order: ClassVar[int] = 2

    missing: bool = False

    def project(self, x: Tensor) -> Tensor:
        """The points that stand for these rows."""
        return x

    def search(self, units: Tensor, k: int) -> Query:
        searches = cache(partial(Search, self.project(units), k))
        return lambda x: searches(self.has_gaps(x))(self.project(x))

    def table(self, units: Tensor) -> Query:
        return lambda x: (self._gapped_table if self.has_gaps(x) else self._whole_table)(x, units)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        if not self.missing:
            return torch.linalg.vector_norm(a - b, self.order, dim=-1)
        present = ~a.isnan()
        length = torch.linalg.vector_norm((a - b).where(present, 0), self.order, dim=-1)
        return length * (a.shape[-1] / present.sum(-1).to(a.dtype)) ** (1 / self.order)

    def centres(
        self,
        cells: Iterable[Cells],
        units: Tensor,
        lattice: Lattice,
        sigma: float,
        group: Collectives = SINGLE_PROCESS,
    ) -> tuple[Tensor, Tensor]:
        """Where each unit's neighbourhood is best served from, and the weight behind that.

        Both are float64. The weight is `(K, 1)`, or `(K, D)` if values may be missing; where it is 0, the
        centre means nothing. Each member of `group` gives its own cells.
        """
        count, features = units.shape
        sums = units.new_zeros(count, features + (features if self.missing else 1), dtype=torch.float64)
        for x, weight, winners in cells:
            add_to_cells(sums, self.terms(x, weight), winners)
        return self.means(lattice.smooth(group.all_reduce(sums), sigma))

    def terms(self, x: Tensor, weight: Tensor | None) -> Tensor:
        """What each row adds to its cell, in float64: its weighted values, and then their weights."""
        count, features = x.shape
        width, new = features + (features if self.missing else 1), partial(x.new_empty, dtype=torch.float64)
        terms = new(width, count).T if width < NARROW else new(count, width)
        terms[:, :features] = self.project(x).nan_to_num() if self.missing else self.project(x)
        terms[:, features:] = ~x.isnan() if self.missing else 1
        return terms if weight is None else terms.mul_(weight[:, None])

    def means(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The centres and their weights, from sums of `terms`."""
        features = sums.shape[1] // 2 if self.missing else sums.shape[1] - 1
        return sums[:, :features] / sums[:, features:], sums[:, features:]

    def heading(self, x: Tensor, units: Tensor) -> Query:
        """A function from the gaps `row - units` to an online step of rate 1, for rows like `x`."""
        return lambda gaps: gaps

    def has_gaps(self, x: Tensor) -> bool:
        return self.missing and any_without_sync(x.sum().isnan())

    def _whole_table(self, x: Tensor, units: Tensor) -> Tensor:
        # By matrix products, whose terms cancel: float64 leaves float32's digits whole.
        centre = median(units.double())
        return torch.cdist(x.double() - centre, units.double() - centre).to(units.dtype)

    def _gapped_table(self, x: Tensor, units: Tensor) -> Tensor:
        centre, present = median(units).double(), (~x.isnan()).double()
        x, offsets = (x - centre).where(present > 0, 0), units - centre
        squares = torch.cat([present, x], 1) @ torch.cat([offsets.square(), -2 * offsets], 1).T
        squares = (squares + x.square().sum(1, keepdim=True)) / present.mean(1, keepdim=True)
        # The clamp keeps the gradient finite at 0.
        return squares.clamp(min=1e-300).sqrt().where(squares > 0, 0).to(units.dtype)


@dataclass(frozen=True)
class Cosine(Euclidean):
    """`1 - cos`, which is half the squared chord between directions. A centre is a mean direction.

    A row of zeros has no direction: it is at distance 1 from every unit, and pulls none.
    """

    name = "cosine"

    def __post_init__(self) -> None:
        if self.missing:
            raise ValueError("missing=True has no meaning with metric='cosine': a gap hides the direction")

    def project(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x / length.where(length > 0, 1)

    def search(self, units: Tensor, k: int) -> Query:
        # A unit of zeros is given a direction of its own, at right angles to all rows.
        blank = (units == 0).all(1, keepdim=True)
        if not any_without_sync(blank):
            return super().search(units, k)
        search = Search(torch.cat([self.project(units), blank], 1), k)
        return lambda x: search(torch.nn.functional.pad(self.project(x), (0, 1)))

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return (1 - (self.project(a.double()) * self.project(b.double())).sum(-1)).clamp(min=0).to(a.dtype)

    def _whole_table(self, x: Tensor, units: Tensor) -> Tensor:
        return (1 - self.project(x.double()) @ self.project(units.double()).T).clamp(min=0).to(units.dtype)


@dataclass(frozen=True)
class Manhattan(Euclidean):
    """Sums of absolute differences. A centre is a median, for which an epoch's rows are held in memory."""

    name = "manhattan"
    order = 1

    def search(self, units: Tensor, k: int) -> Query:
        table = self.table(units)

        def search(x: Tensor) -> Tensor:
            found = torch.empty(len(x), k, dtype=torch.int64, device=x.device)
            for rows in chunks(len(x), len(units), x.device):
                found[rows] = bottom_k(table(x[rows]), k)
            return found

        return search

    def centres(
        self,
        cells: Iterable[Cells],
        units: Tensor,
        lattice: Lattice,
        sigma: float,
        group: Collectives = SINGLE_PROCESS,
    ) -> tuple[Tensor, Tensor]:
        parts = [(x, x.new_ones(len(x)).double() if w is None else w, winners) for x, w, winners in cells]
        nothing = units[:0], units[:0, 0].double(), units[:0, 0].long()
        x, weight, winners = (group.all_gather(torch.cat(part)) for part in zip(nothing, *parts, strict=True))
        profile, (left, right) = lattice.profile(sigma, weight), lattice.codes(x.device)
        medians, mass = shared_medians(
            x,
            weight,
            winners,
            len(units),
            lambda unit, cell: profile.take(left[unit] - right[cell]),
            partial(lattice.smooth, sigma=sigma),
        )
        return medians.double(), mass

    def heading(self, x: Tensor, units: Tensor) -> Query:
        points = torch.cat([x, units])
        spread = (points - median(points)).abs().nanmean(0)
        return lambda gaps: gaps.sign_().mul_(spread)

    def _whole_table(self, x: Tensor, units: Tensor) -> Tensor:
        return torch.cdist(units, x, p=1).T

    def _gapped_table(self, x: Tensor, units: Tensor) -> Tensor:
        present, total = (~x.isnan()).to(x.dtype), x.new_zeros(len(units), len(x))
        for column, counts, own in zip(
            x.nan_to_num().T.contiguous(), present.T.contiguous(), units.T, strict=True
        ):
            total.addcmul_((column - own[:, None]).abs_(), counts)
        return (total / present.mean(1)).T


def make_metric(name: str, missing: bool) -> Euclidean:
    kinds = {kind.name: kind for kind in (Euclidean, Cosine, Manhattan)}
    return kinds[checks.choice("metric", name, *kinds)](checks.flag("missing", missing))

"""The best-matching unit (BMU) search, by Euclidean distance."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, max_pool2d

from .dispatch import KernelDispatch, integer_matrix
from .runtime import NARROW, chunk_budget, chunks, no_autocast_no_compile, product_dtype
from .statistics import median

SLAB = 256  # rows per tile of scores: larger tiles speed up a wide matmul, and slow down the arg-max
_SLAB_UNITS = 1024  # units per tile, so that a tile stays in one core's cache
_GROUP = 16  # units whose best score stands for them in the first round of a search for many
RESOLVED = 1e-4  # float32 resolves squared distances down to this fraction of the squared norm


def nearest(x: Tensor, codebook: Tensor, k: int = 1) -> Tensor:
    """Find the `k` rows of `codebook` nearest to each row of `x`, by Euclidean distance.

    Exact ties go to the lowest index. Distances that agree to about three digits may count as tied.

    Args:
        x: Points, `(N, D)`.
        codebook: Candidates, `(K, D)`.
        k: How many to find, at most K.

    Returns:
        Indices, `(N, k)` int64, nearest first.

    Example:
        >>> nearest(torch.tensor([[0.9], [4.0]]), torch.tensor([[0.0], [1.0], [5.0]]), k=2).tolist()
        [[1, 0], [2, 1]]
    """
    if x.ndim != 2 or codebook.ndim != 2 or x.shape[1] != codebook.shape[1]:
        raise ValueError(f"expected (N, D) and (K, D), got {tuple(x.shape)} and {tuple(codebook.shape)}")
    if not 1 <= k <= len(codebook):
        raise ValueError(f"k must be from 1 to the codebook's {len(codebook)} rows, got {k}")
    return Search(codebook, k)(x)


def distances_to(x: Tensor, codebook: Tensor, index: Tensor) -> Tensor:
    """The distance from each row of `x` `(N, D)` to the rows of `codebook` at its `index` `(N, k)`."""
    distances = x.new_empty(index.shape)
    for rows in chunks(len(x), index.shape[1] * x.shape[1], x.device):
        distances[rows] = torch.linalg.vector_norm(embedding(index[rows], codebook) - x[rows, None], dim=2)
    return distances


class Frame(NamedTuple):
    """The centre and scale that a search normalizes by, to avoid cancellation far from the origin."""

    centre: Tensor
    scale: Tensor

    @staticmethod
    def around(points: Tensor) -> "Frame":
        """Use a median and a power of two, so that integer data and its ties stay exact."""
        points = points.to(product_dtype(points.dtype, points.device))
        centre = median(points[:: 1 + len(points) // 16])
        extent = (points - centre).abs_().amax()
        return Frame(centre, torch.frexp(extent).exponent.to(points.dtype).exp2())

    @staticmethod
    def at_origin(like: Tensor, extent: float) -> "Frame":
        """For points `(N, D)` that are known to lie within `extent`, a power of two, of the origin."""
        centre = like.new_zeros(like.shape[1], dtype=product_dtype(like.dtype, like.device))
        return Frame(centre, centre.new_full((), extent))


class Rows:
    """A chunk of rows, laid out for searches in one frame.

    Attributes:
        slabs: `(slabs, rows, F)`, zero-padded: the centred rows, then a column of ones (with `missing`,
            by the mask of present features), which multiplies the units' squared norms.
        limit: For each row, the score above which float32 is too imprecise.
    """

    def __init__(self, x: Tensor, frame: Frame, missing: bool = False) -> None:
        self.x, self.frame = x, frame
        count, features = x.shape
        width = 2 * features if missing else features + 1
        slabs = 2 * -(-count // (2 * SLAB * (1 if features < 8 else 2 if features < 64 else 4)))
        padded, new = slabs * 16 * -(-count // (16 * slabs)), frame.centre.new_empty
        row_matrix = new(width, padded).T if features < NARROW else new(padded, width)
        points, present = row_matrix[:count, :features], row_matrix[:count, features:]
        torch.sub(x.to(row_matrix.dtype), frame.centre, out=points)
        if missing:
            present.copy_(~points.isnan())
            points.nan_to_num_(0)
        else:
            present.fill_(1)
        row_matrix[count:] = 0
        self.slabs = row_matrix.view(slabs, -1, width)
        lengths = points.square().sum(1).sqrt_() if features < NARROW else points.norm(dim=1)
        self.limit = lengths.div_(frame.scale).square_().mul_(1 - RESOLVED)


class Search:
    """`nearest`, unchecked, with the codebook prepared once for many chunks.

    A row's score for a unit is `2 x.w - |w|^2`, which is highest for the nearest unit and takes one matrix
    product. With `missing`, a row's missing (NaN) features are left out of both terms.
    """

    def __init__(
        self, codebook: Tensor, k: int = 1, missing: bool = False, frame: Frame | None = None
    ) -> None:
        self.codebook, self.k, self.missing = codebook.detach(), k, missing
        self._tile = _SLAB_UNITS if k <= 8 else _GROUP * _SLAB_UNITS  # groups pay in a long tile alone
        self.frame = frame or Frame.around(self.codebook)

    @no_autocast_no_compile
    def __call__(self, x: Tensor) -> Tensor:
        if kernel := KERNEL.kernel_for(x, self.codebook):
            return kernel(self, x.detach())
        found = torch.empty(len(x), self.k, dtype=torch.int64, device=x.device)
        for block in chunks(len(x), max(8, x.shape[1], self.k), x.device):
            found[block] = self.find(Rows(x[block].detach(), self.frame, self.missing))
        return found

    def find(self, rows: Rows) -> Tensor:
        """The BMUs of rows that are laid out in this search's frame."""
        row_matrix, count = rows.slabs, rows.x.shape[0]
        if min(self._unit_matrix.shape[0], self._tile) > _SLAB_UNITS:  # a long tile takes fewer rows
            row_matrix = row_matrix.reshape(-1, row_matrix.shape[1] // 8, row_matrix.shape[2])
        size = min(self._unit_matrix.shape[0], self._tile) * row_matrix.shape[1]
        batch = max(torch.get_num_threads(), 2 * (chunk_budget(row_matrix.device) // (2 * size)))
        scratch = row_matrix.new_empty(min(batch, row_matrix.shape[0]) * size)
        scores, found = _cat_pairs([self._top_scores(slabs, scratch) for slabs in row_matrix.split(batch)], 0)
        found = found.mT.reshape(-1, self.k)[:count]
        if row_matrix.dtype == torch.float32:  # a tight group far from the centre needs float64
            (unresolved,) = torch.where(scores[:, -1].flatten()[:count] > rows.limit)
            if unresolved.numel():
                found[unresolved] = self._in_float64(rows.x[unresolved])
        return found

    @cached_property
    def _unit_matrix(self) -> Tensor:
        centre, scale = self.frame
        units = (self.codebook.to(centre.dtype) - centre).div_(scale)
        offsets = units.square() if self.missing else units.square().sum(1, keepdim=True)
        return torch.cat([units.div_(scale).mul_(2), offsets.neg_()], 1)

    @cached_property
    def _in_float64(self) -> "Search":
        frame = Frame(*(part.double() for part in self.frame))
        return Search(self.codebook, self.k, self.missing, frame)

    def _top_scores(self, slabs: Tensor, scratch: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's k highest scores and their units, `(slabs, k, rows)`."""
        (batch, rows, _), candidates = slabs.shape, []
        for first in range(0, self._unit_matrix.shape[0], self._tile):
            tile = self._unit_matrix[first : first + self._tile].expand(batch, -1, -1)
            table = scratch[: batch * tile.shape[1] * rows].view(batch, -1, rows)
            scores, units = top_k(torch.bmm(tile, slabs.mT, out=table), min(self.k, tile.shape[1]))
            candidates.append((scores, units + first if first else units))
        scores, units = _cat_pairs(candidates, 1)
        if len(candidates) == 1:
            return scores, units
        scores, indices = top_k(scores, self.k)
        return scores, units.gather(1, indices)


def _cat_pairs(pairs: list[tuple[Tensor, Tensor]], dim: int) -> tuple[Tensor, Tensor]:
    if len(pairs) == 1:
        return pairs[0]
    return torch.cat([first for first, _ in pairs], dim), torch.cat([second for _, second in pairs], dim)


def best_in_slabs(score_matrix: Tensor, slabs: Tensor) -> Tensor:
    """For B searches at once, the row of `score_matrix` `(B, K, F)` that scores highest on each column.

    Args:
        score_matrix: The units of each search, in few features.
        slabs: `(B, S, F, SLAB)`: its points.

    Returns:
        `(B, 1, S * SLAB)`.
    """
    (sets, count, _, _), size = slabs.shape, SLAB * score_matrix.shape[1] // 2
    if sets == 1:  # `matmul` would copy both operands
        tile = score_matrix.expand(count, -1, -1)
        tables = (torch.bmm(tile[part], slabs[0, part]) for part in chunks(count, size, slabs.device))
    else:
        tables = (
            (score_matrix[some, None] @ slabs[some, part]).flatten(0, 1)
            for some in chunks(sets, count * size, slabs.device)
            for part in chunks(count, size, slabs.device)
        )
    best = [top_k(table, 1)[1] for table in tables]
    return (best[0] if len(best) == 1 else torch.cat(best)).view(sets, 1, -1)


def top_k(table: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` highest values along the middle of `(B, K, N)`, in order, and their indices. Modifies `table`.

    Channels-last pooling is the one arg-max that torch vectorizes on a CPU: it is three times as fast as
    `max`. Like `max`, and unlike `topk`, it gives a tie to the lowest index.
    """
    if k > 32:
        values, indices = table.sort(dim=1, descending=True, stable=True)
        return values[:, :k], indices[:, :k]
    image = table[:, :, None].permute(0, 3, 1, 2)
    if k > 8 and table.shape[1] > 2 * _GROUP * k:  # the k best lie in the k groups with the best maxima
        maxima = max_pool2d(image, (_GROUP, 1), ceil_mode=True)[..., 0].mT
        firsts = _GROUP * top_k(maxima, k)[1].sort(1).values
        members = (firsts[:, :, None] + torch.arange(_GROUP, device=table.device)[:, None]).flatten(1, 2)
        scores = table.gather(1, members.clamp(max=table.shape[1] - 1))
        values, indices = top_k(scores.masked_fill_(members >= table.shape[1], -torch.inf), k)
        return values, members.gather(1, indices)
    ranks: list[tuple[Tensor, Tensor]] = []
    for _ in range(k):
        if ranks:
            table.scatter_(1, ranks[-1][1], -torch.inf)
        values, indices = max_pool2d(image, (table.shape[1], 1), return_indices=True)
        ranks.append((values[..., 0].mT, indices[..., 0].mT))
    return _cat_pairs(ranks, 1)


def bottom_k(table: Tensor, k: int) -> Tensor:
    """The columns of the `k` smallest values in each row of `(N, K)`, in order. Ties go to the lowest."""
    table = table.clamp(max=torch.finfo(table.dtype).max).neg_()  # so that inf is never selected twice
    return top_k(table.T.contiguous()[None], k)[1][0].T


def _agrees(kernel: Callable[..., Tensor], device: torch.device) -> bool:
    for features in 3, 40:
        x, codebook = integer_matrix(370, features, device).split([300, 70])
        if not torch.equal(kernel(search := Search(codebook, 2), x), search(x)):
            return False
    return True


KERNEL = KernelDispatch("search_triton", "search", _agrees)

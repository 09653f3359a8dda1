"""The best-matching unit (BMU) search, by Euclidean distance."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..dispatch import Kernel, KernelDispatch, integer_matrix, suits_kernel
from ..runtime import (
    NARROW,
    chunk_budget,
    chunks,
    has_float64,
    no_autocast_no_compile,
    product_dtype,
    row_chunks,
)
from ..statistics import median
from ..sync import CPU
from .pruning import Windows
from .scores import SLAB, bottom_k, top_scores

_DIRECT_WORK = 8192  # A search of up to this many differences is faster without a matrix product.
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


def pairwise_distances(x: Tensor, y: Tensor) -> Tensor:
    """`cdist` by a matrix product, `(N, M)`, which keeps float32's precision even where TF32 is enabled."""
    dtype = product_dtype(x.dtype, x.device)
    return torch.cdist(x.to(dtype), y.to(dtype)).to(x.dtype)


def exact_distances(x: Tensor, y: Tensor, order: int = 2) -> Tensor:
    """`cdist` from differences, `(N, M)`. On a GPU, `cdist` itself would start a block for each distance."""
    if x.is_cpu:
        return torch.cdist(x, y, order, compute_mode="donot_use_mm_for_euclid_dist")
    blocks = list(chunks(len(x), y.numel(), x.device)) or [slice(0)]
    return torch.cat([torch.linalg.vector_norm(x[rows, None] - y, order, 2) for rows in blocks])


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
    """A chunk of rows, centred on a `Frame` and padded for a search's matrix product.

    Attributes:
        slabs: `(slabs, rows, F)`, zero-padded: the centred rows, then a column of ones, which multiplies
            the units' squared norms. With `missing`, the rows are multiplied by each value's weight, and are
            followed by those weights: 0 for a missing value, and otherwise 1 or its `precision`.
        norms: The rows' squared norms, on the frame's scale.
    """

    def __init__(
        self, x: Tensor, frame: Frame, missing: bool = False, precision: Tensor | None = None
    ) -> None:
        self.x, self.frame, self.precision = x, frame, precision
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
        points = row_matrix[:, :features]
        # Scaling before squaring avoids overflow.
        if features < NARROW or not (x.is_cpu and 1e-9 < frame.scale < 1e9):
            self.norms = (points / frame.scale).square_().sum(1)
        else:
            self.norms = points.norm(dim=1).div_(frame.scale).square_()
        if precision is not None:
            present.copy_((precision / precision.amax(1, keepdim=True)).nan_to_num_(0))
            self.norms[:count] = (points[:count] / frame.scale).square_().mul_(present).sum(1)
            points[:count] *= present


class Search:
    """`nearest`, unchecked, with the codebook prepared once for many chunks.

    A row's score for a unit is `2 x.w - |w|^2`, which is highest for the nearest unit and takes one matrix
    product. With `missing`, a row's missing (NaN) features are left out of both terms. Such a search can also
    take a `precision` p for each value, and then minimises the chi-square `sum(p (x - w)^2)`.
    """

    def __init__(
        self, codebook: Tensor, k: int = 1, missing: bool = False, frame: Frame | None = None
    ) -> None:
        self.codebook, self.k, self.missing, self._frame = codebook.detach(), k, missing, frame
        self._windows: list[Windows | None] = []  # chosen on the first large chunk

    @cached_property
    def frame(self) -> Frame:
        return self._frame or Frame.around(self.codebook)

    @no_autocast_no_compile
    def __call__(self, x: Tensor, precision: Tensor | None = None) -> Tensor:
        found = search_by_kernel(x, self.codebook, self.k, self.missing, 2) if precision is None else None
        if found is not None:
            return found
        if x.is_cpu and not self.missing and len(x) * self.codebook.numel() <= _DIRECT_WORK:
            distances = exact_distances(x.detach().double(), self.codebook.double())
            return distances.argsort(dim=1, stable=True)[:, : self.k]
        if (
            x.is_cuda
            and self.frame.centre.dtype != torch.float64
            and len(x) * self.codebook.numel() <= chunk_budget(x.device)
        ):
            return self._in_float64(x, precision)  # This needs no second pass, so it does not synchronize.
        found = torch.empty(len(x), self.k, dtype=torch.int64, device=x.device)
        for block in row_chunks(len(x), max(8, x.shape[1], self.k), x.device):
            weights = None if precision is None else precision[block]
            found[block] = self.find(Rows(x[block].detach(), self.frame, self.missing, weights))
        return found

    def find(self, rows: Rows) -> Tensor:
        """The BMUs of rows that are laid out in this search's frame."""
        count, units = len(rows.x), self._unit_matrix
        if windows := self._windows_for(rows):
            scores, found = windows.top_scores(units, rows.slabs.flatten(0, 1), rows.norms, self.k)
        else:
            scores, found = top_scores(units, rows.slabs, self.k)
        found = found.T[:count]
        # Close units that lie far from the centre can be told apart only in float64.
        if units.dtype == torch.float32:
            (unresolved,) = torch.where(
                scores[min(1, self.k - 1), :count] > rows.norms[:count] * (1 - RESOLVED)
            )
            if unresolved.numel():
                exact, device = self._in_float64, self._in_float64.codebook.device
                precision = None if rows.precision is None else rows.precision[unresolved].to(device)
                found[unresolved] = exact(rows.x[unresolved].to(device), precision).to(found.device)
        return found

    def _windows_for(self, rows: Rows) -> Windows | None:
        if self.missing or self.k > 8 or not Windows.worth_trying(self.codebook, len(rows.x)):
            return None
        if not self._windows:
            units, matrix, scale = self._unit_matrix, rows.slabs.flatten(0, 1), self.frame.scale
            points = units[:, :-1] * (scale / 2)
            self._windows.append(
                Windows.choose(points, scale, units, matrix, rows.norms[: len(rows.x)], self.k)
            )
        return self._windows[0]

    @cached_property
    def _unit_matrix(self) -> Tensor:
        centre, scale = self.frame
        units = (self.codebook.to(centre.dtype) - centre).div_(scale)
        offsets = units.square() if self.missing else units.square().sum(1, keepdim=True)
        return torch.cat([units.div_(scale).mul_(2), offsets.neg_()], 1)

    @cached_property
    def _in_float64(self) -> "Search":
        device = self.codebook.device if has_float64(self.codebook.device) else CPU
        frame = Frame(*(part.to(device).double() for part in self.frame))
        return Search(self.codebook.to(device), self.k, self.missing, frame)


def search_by_kernel(x: Tensor, codebook: Tensor, k: int, missing: bool, order: int) -> Tensor | None:
    """The `k` nearest units in the norm of this `order`, or None if the Triton kernel cannot find them."""
    if not suits_kernel(x, codebook):
        return None
    variant = x.shape[1], min(k, 2), missing, order
    return KERNEL.run(x.device, variant, x.detach(), codebook.detach(), k, missing, order)


def _agrees(kernel: Kernel, device: torch.device, features: int, k: int, missing: bool, order: int) -> bool:
    x, codebook = integer_matrix(210, features).split([140, 70])
    x[0] = codebook[-1]  # A row that lies on a unit takes the second pass, by differences.
    if missing:
        x[::3, 1:2] = torch.nan
    if order == 2:
        expected = Search(codebook, k, missing)(x)
    else:
        expected = bottom_k(torch.stack([(row - codebook).abs().nansum(1) for row in x]), k)
    return torch.equal(kernel(x.to(device), codebook.to(device), k, missing, order).cpu(), expected)


KERNEL = KernelDispatch("search.euclidean_triton", "search", _agrees)

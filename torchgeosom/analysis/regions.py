"""The regions of a trained map: groups of its units."""

from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..maps.codebook import Codebook
from ..ops.linkage import average_linkage, groups, ward_linkage
from .drawing import given_or_new
from .watershed import watershed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RegionMethod = Literal["linkage", "ward", "watershed"]

_LINK_POWER = 2  # a link weighs 1 / length to this power; a higher power splits off more stray units


class Regions(NamedTuple):
    """A map split into regions. A sample's region is `labels[som.predict(x)]`."""

    labels: Tensor  # (K,) int64: each unit's region, numbered in the order of the units
    count: int  # type: ignore[assignment]
    threshold: float  # the chosen level: a merge height, or for a watershed a height in the U-matrix
    levels: Tensor  # ascending
    counts: Tensor  # the number of regions at each level


@torch.no_grad()
def regions(
    som: Codebook, count: int | None = None, x: ArrayLike | None = None, *, method: RegionMethod = "ward"
) -> Regions:
    """Group a map's units.

    Args:
        som: A fitted map of any kind.
        count: The number of regions. By default it is the one that lasts over the widest range of levels.
        x: Samples. If given, each unit is weighted by its hits.
        method: `"ward"` merges the two regions whose union adds the least squared error (Ward 1963), which
            does best on real tables. `"linkage"` merges adjacent regions along their shortest links, which
            follows curved shapes. `"watershed"` is SL-SOM (Costa 1999), which takes the basins of the
            U-matrix. The last two give connected regions.

    Example:
        >>> from torchgeosom import SOM
        >>> units = torch.tensor([[0.0], [1], [2], [10], [11], [12]])
        >>> regions(SOM(6, init=units, epochs=0).fit(units)).labels.tolist()
        [0, 0, 0, 1, 1, 1]
    """
    som._require_fit(som.weight)
    return regions_of(som, count, torch.ones_like(som.weight[:, 0]) if x is None else som.hits(x), method)


def regions_of(som: Codebook, count: int | None, hits: Tensor, method: RegionMethod) -> Regions:
    """`regions`, for a caller that already has each unit's number of samples."""
    size = len(som.lattice)
    count = None if count is None else checks.count("count", count, maximum=size)
    if checks.choice("method", method, *get_args(RegionMethod)) == "watershed":
        markers, threshold, levels, counts = watershed(som, count, hits > 0)
        numbers: dict[int, int] = {}
        labels = torch.tensor([numbers.setdefault(one, len(numbers)) for one in markers], device=som.device)
        return Regions(
            labels, len(numbers), threshold, som.weight.new_tensor(levels), labels.new_tensor(counts)
        )

    sizes = hits.double() / hits.double().mean() + 0.1  # a unit without samples still has to join a region
    if method == "ward":
        merges, heights = ward_linkage(som.geometry.distances(som.weight, som.weight).double(), sizes)
    else:
        links, lengths = som.links()
        lengths = lengths.double().clamp(min=1e-6 * float(lengths.median().nan_to_num()) + 1e-30, max=1e30)
        merges, affinities = average_linkage(links, lengths**-_LINK_POWER, sizes)
        heights = affinities ** (-1 / _LINK_POWER)
    remaining = size - 1 - torch.arange(len(merges), device=som.device)
    done = min(len(merges), size - (count or _most_lasting(heights, remaining, size)))
    threshold = float(heights[max(0, done - 1) : done + 1].mean().nan_to_num())
    return Regions(groups(merges[:done], size), size - done, threshold, heights.to(som.weight), remaining)


def _most_lasting(heights: Tensor, remaining: Tensor, size: int) -> int:
    """The count k that maximizes `sqrt(k) log(next height / height)`. The root offsets a bias to small k."""
    lasting = heights.log().diff().nan_to_num(0, 0) * remaining[:-1].sqrt()
    lasting = lasting.where(remaining[:-1] <= max(2, size // 4), 0)
    return int(remaining[lasting.argmax()]) if lasting.any() else 1


def plot_region_counts(found: Regions, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the number of regions against the threshold, and mark the chosen threshold."""
    from matplotlib.ticker import MaxNLocator

    ax = given_or_new(ax)
    ax.step(found.levels.cpu().numpy(), found.counts.cpu().numpy(), where="post")
    ax.axvline(found.threshold, color="tab:red", linestyle="--", label=f"chosen: {found.count}")
    ax.set(xlabel="level", ylabel="regions", ylim=(0, None))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax

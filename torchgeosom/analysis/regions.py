"""The regions of a trained map: groups of its units."""

from collections import deque
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..data.sampling import weighted_sample
from ..geometry.neighbors import Memberships, NeighborGraph
from ..maps.codebook import Codebook
from ..ops.linkage import average_linkage, groups, spanning_tree, ward_linkage
from ..ops.sums.cells import cell_sums, segment_argmin
from ..ops.sums.statistics import cell_moments
from .drawing import given_or_new
from .watershed import watershed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RegionMethod = Literal["auto", "graph", "average", "ward", "linkage", "watershed"]

_LINK_POWER = 2  # a link weighs 1 / length to this power; a higher power splits off more stray units
_SAMPLE_ROWS = 20_000, 30  # the least number of rows that are read, and the rows for each unit
_AVERAGED_UNITS = 2048  # Average linkage takes all pairs of units, so "auto" tries it on no more than this.
# In `_partition_score`, the weight of uncertainty at the borders, against that of the regions' entropy.
_BORDER_COST = 7


class Regions(NamedTuple):
    """A map split into regions. A sample's region is `of(som.predict(x))`."""

    labels: Tensor  # (K,) int64: each unit's region, numbered in the order of the units
    count: int  # type: ignore[assignment]
    threshold: float  # the chosen level: a merge height, or for a watershed a height in the U-matrix
    levels: Tensor  # ascending
    counts: Tensor  # the number of regions at each level

    def of(self, bmus: Tensor) -> Tensor:
        """The region of each best-matching unit. A row with no value, whose unit is -1, keeps -1."""
        return self.labels[bmus].where(bmus >= 0, -1)


@torch.no_grad()
def regions(
    som: Codebook, count: int | None = None, x: ArrayLike | None = None, *, method: RegionMethod = "auto"
) -> Regions:
    """Group a map's units.

    Args:
        som: A fitted map of any kind.
        count: The number of regions. By default it is the number that the widest range of merge heights
            gives.
        x: The rows. Without them, the regions follow from the units alone, and are less accurate.
        method: How units are merged.
            `"graph"` merges the regions that share the most rows for their size, which suits most tables.
            `"average"` is FlowSOM's average linkage of the units' means (Van Gassen et al. 2015), which
            keeps a large group whole beside rare ones.
            `"ward"` merges the two regions whose union adds the least squared error (Ward 1963).
            `"linkage"` merges adjacent regions along their shortest links, which follows curved shapes.
            `"watershed"` is SL-SOM (Costa 1999), which takes the basins of the U-matrix.
            `"auto"` takes whichever of the first two has fewer rows on its borders, for the sizes of its
            regions, or `"ward"` if there is no `x`.

    Example:
        >>> from torchgeosom import SOM
        >>> units = torch.tensor([[0.0], [1], [2], [10], [11], [12]])
        >>> regions(SOM(6, init=units, epochs=0).fit(units)).labels.tolist()
        [0, 0, 0, 1, 1, 1]
    """
    som._require_fit(som.weight)
    if checks.choice("method", method, *get_args(RegionMethod)) in ("graph", "average") and x is None:
        raise ValueError(f"method={method!r} needs the rows: pass x")
    hits = torch.ones_like(som.weight[:, 0]) if x is None else som.hits(x)
    if x is None or method not in ("auto", "graph", "average"):
        return regions_of(som, count, hits, "ward" if method == "auto" else method)
    count = regions_of(som, None, hits, "ward").count if count is None else count
    return _regions_of_rows(som, checks.count("count", count, maximum=len(hits)), x, method)


def _regions_of_rows(som: Codebook, count: int, x: ArrayLike, method: RegionMethod) -> Regions:
    size, (least, per_unit) = len(som.weight), _SAMPLE_ROWS
    if not (data := som._samples(x)).random_access:
        deque(data, maxlen=0)  # A DataLoader's length is known after one pass.
    rows, weight = weighted_sample(data, max(least, per_unit * size), Random(0, som.device))
    best = som._matcher(1)(rows)[:, 0]
    rows, weight, best = rows[best >= 0], weight[best >= 0], best[best >= 0]
    geometry, used = som.geometry, best.unique()
    if len(used) < count:
        used = torch.arange(size, device=som.device)
    # The neighbourhood draws units into the gaps between groups. Two steps of k-means move them back.
    points = som.weight.detach()[used]
    for _ in range(2 if geometry.has_mean_centres else 0):
        cells = geometry.search(points, 1)(rows)[:, 0]
        mass, total = cell_moments(geometry.project(rows), weight, cells, len(used))
        points = (total / mass).where(mass > 0, points)
    near = geometry.search(points, min(4, len(used)))(rows)
    lengths = torch.stack([geometry.error(rows, points[unit]) for unit in near.T], 1)
    graph = NeighborGraph(Memberships.from_distances(near, lengths.double()), weight, len(used))
    distances = geometry.distances(points, points).double().nan_to_num(posinf=1e30)

    trees = []
    if method != "average":
        trees.append(_graph_tree(graph, distances))
    if method == "average" or (method == "auto" and len(used) <= _AVERAGED_UNITS):
        pairs = torch.triu_indices(len(used), len(used), 1, device=som.device)
        top = 2 * distances.max() + 1e-300
        merges, affinities = average_linkage(
            pairs.T, 1 - distances[*pairs] / top, torch.ones_like(graph.degrees)
        )
        trees.append((merges, (1 - affinities) * top))
    cuts = (_cut(merges, heights.to(som.weight), len(used), count) for merges, heights in trees)
    found = max(cuts, key=lambda cut: _partition_score(graph, cut.labels, cut.count))
    labels = found.labels[geometry.search(points, 1)(som.weight)[:, 0]].index_put_((used,), found.labels)
    firsts = segment_argmin(labels, labels, found.count)
    return found._replace(labels=firsts.argsort().argsort()[labels])


def _graph_tree(graph: NeighborGraph, distances: Tensor) -> tuple[Tensor, Tensor]:
    """Average linkage by shared rows. Weak links along the spanning tree join parts that share no row."""
    bridges, edges = spanning_tree(distances), torch.stack([graph.source, graph.target], 1)
    weak = 1e-9 / (1 + distances[*bridges.T] / distances.mean()).nan_to_num(1)
    sizes = (graph.degrees + 1e-3 * graph.degrees.mean()).sqrt()
    merges, affinities = average_linkage(torch.cat([edges, bridges]), torch.cat([graph.weights, weak]), sizes)
    return merges, -affinities.log()


def _partition_score(graph: NeighborGraph, labels: Tensor, count: int) -> float:
    """`H(A) - 7 H(B | A)`, where A and B are the regions of two units that share a row.

    It is high if the regions are of similar size, and few rows lie on their borders.
    """
    pairs = labels[graph.source] * count + labels[graph.target]
    joint = cell_sums(graph.weights, pairs, count * count).view(count, count)
    detail = torch.special.entr(joint.sum(1)).sum()
    return float(detail - _BORDER_COST * (torch.special.entr(joint).sum() - detail))


def regions_of(som: Codebook, count: int | None, hits: Tensor, method: RegionMethod) -> Regions:
    """`regions` by a method that needs only each unit's number of samples."""
    size = len(som.lattice)
    count = None if count is None else checks.count("count", count, maximum=size)
    if method == "watershed":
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
    return _cut(merges, heights.to(som.weight), size, count)


def _cut(merges: Tensor, heights: Tensor, size: int, count: int | None) -> Regions:
    remaining = size - 1 - torch.arange(len(merges), device=merges.device)
    done = min(len(merges), size - (count or _most_lasting(heights, remaining, size)))
    threshold = float(heights[max(0, done - 1) : done + 1].mean().nan_to_num())
    return Regions(groups(merges[:done], size), size - done, threshold, heights, remaining)


def _most_lasting(heights: Tensor, remaining: Tensor, size: int) -> int:
    """The count k that maximizes `sqrt(k) log(next height / height)`. The root offsets a bias to small k."""
    lasting = heights.log().diff().nan_to_num(0, 0) * remaining[:-1].sqrt()
    lasting = lasting.where(remaining[:-1] <= max(2, size // 4), 0)
    return int(remaining[lasting.argmax()]) if lasting.any() else 1


def plot_region_counts(found: Regions, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the number of regions against the threshold, and mark the chosen threshold.

    Example:
        >>> from torchgeosom import SOM
        >>> ax = plot_region_counts(regions(SOM((3, 3)).fit(torch.rand(100, 2))))
    """
    from matplotlib.ticker import MaxNLocator

    ax = given_or_new(ax)
    ax.step(found.levels.cpu().numpy(), found.counts.cpu().numpy(), where="post")
    ax.axvline(found.threshold, color="tab:red", linestyle="--", label=f"chosen: {found.count}")
    ax.set(xlabel="level", ylabel="regions", ylim=(0, None))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax

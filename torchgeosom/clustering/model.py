"""`GeodesicClustering`, the model behind `cluster`."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, get_args

import torch
from torch import Tensor

from .. import checks, rules
from ..choices import Scaling
from ..data.arrays import ArrayLike
from ..data.inputs import as_samples, training_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry.dendrogram import Dendrogram
from ..lattice import Grid
from ..maps import Callback, Map
from ..ops import nearest
from ..ops.runtime import no_autocast_no_compile
from ..ops.search.euclidean import Search, distances_to
from ..ops.sums.cells import plane_sums
from ..saving import empty, fitting, rebuild
from ..tables.encoder import TableEncoder
from ..tables.model import TableModel
from .hierarchy import find_hierarchy, map_of_cut
from .imputation import blank_rows, exclude_blank_rows, filled, marks_gaps
from .mixture import Mixture
from .noise import NoiseDetector
from .partition import Method
from .preprocessing import Preprocessor
from .sample import draw_rows, prepare, sample_size

MAX_CLUSTERS = 500

_EXAMPLES = 1000  # this many complete rows are kept, to fill the gaps of new rows
_VOTERS = 32  # this many leaves vote on a row's probabilities


class GeodesicClustering(TableModel):
    """Clusters of any shape, found on a graph of nearest rows. Despite its name, it computes no geodesics.

    A sample's rows are linked to their nearest, and merged into a tree along the strongest links. The tree is
    cut, and where the clusters overlap, Gaussians place their borders. A new row gets the cluster of its
    nearest leaf, which is a row of the sample. The merging is that of [Bonald et al.
    (2018)](https://arxiv.org/abs/1806.01664): two groups' affinity is the weight of the links between them,
    divided by the product of their volumes.

    Args:
        n_clusters: Up to 500. None finds the number, which can be 1.
        seed: None is a new seed each time.
        noise: Label a row -1 if its density is far below its cluster's median.
        scale: `"standard"` gives each column unit variance, and `"none"` keeps their proportions. `"auto"`
            standardizes if the values suggest that the columns have different units.
        missing: Accept NaN in a plain array or tensor as a missing value. Frames, masked arrays and xarray's
            arrays may always have gaps. Gaps are imputed, and a row with no value at all gets -1.
        columns: Names for an array's columns, by which a frame's are then matched.

    Attributes:
        count: The number of clusters.
        preprocessor: Maps rows to the coordinates that are clustered.
        som: The result in the form of a map, in those coordinates. It is never trained: a unit is placed in
            each cluster, and distance is height in the tree, so a row's best-matching unit is its cluster.

    Example:
        >>> x = torch.cat([torch.linspace(0, 1, 60), torch.linspace(5, 6, 40)])[:, None]
        >>> model = GeodesicClustering().fit(x)
        >>> model.count, model.predict([[0.5], [5.5]]).tolist()
        (2, [0, 1])
    """

    names: Tensor  # each unit's cluster
    mass: Tensor  # each leaf's share of the data
    counts: Tensor  # the plausible counts
    stabilities: Tensor
    examples: Tensor
    gaussian: Tensor  # whether Gaussians placed the borders
    structural = ("noise",)

    def __init__(
        self,
        n_clusters: int | None = None,
        seed: int | None = 0,
        *,
        noise: bool = False,
        scale: Scaling = "auto",
        missing: bool = False,
        columns: Sequence[str] | None = None,
    ) -> None:
        integers = torch.empty(0, dtype=torch.int64)
        super().__init__(
            names=integers,
            mass=empty(),
            counts=integers.clone(),
            stabilities=empty(),
            examples=empty(),
            gaussian=torch.tensor(False),
        )
        if n_clusters is not None:
            n_clusters = checks.count("n_clusters", n_clusters, maximum=MAX_CLUSTERS)
        self.n_clusters = n_clusters
        self.seed = checks.seed(seed)
        self.noise = checks.flag("noise", noise)
        self.scale = checks.choice("scale", scale, *get_args(Scaling))
        self.missing = checks.flag("missing", missing)
        self.columns = None if columns is None else list(map(str, columns))
        self.preprocessor, self.detector = Preprocessor(), NoiseDetector()
        self.som = Map(Grid(1), Dendrogram(), rules.Medoid())
        self.mixture = Mixture()  # Some models of format 2 label their rows with it.

    @property
    def fitted(self) -> bool:
        return self.som.fitted

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def leaves(self) -> Tensor:
        """The preprocessed rows that label new ones, `(V, R)`. In format 2, the graph's vertices."""
        geometry = self.som.geometry
        return geometry.get_buffer("leaves" if isinstance(geometry, Dendrogram) else "graph.vertices")

    @property
    def method(self) -> Method:
        """What placed the fitted clusters' borders: the `"graph"`, or a `"gaussian"` mixture or k-means."""
        return "gaussian" if self.gaussian else "graph"

    @property
    def count_stability(self) -> dict[int, float]:
        """The count found, then other plausible ones, each with the share of thresholds that give it.

        It is empty if the count was given.
        """
        pairs = zip(self.counts.tolist(), self.stabilities.tolist(), strict=True)
        return {count: round(share, 2) for count, share in pairs}

    def fit(
        self,
        x: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Fit to `x` `(*, D)` of any array type. No epochs run, so callbacks see only the finished `som`."""
        self._fit(x, sample_weight, callbacks)
        return self

    @fitting
    def _fit(
        self, x: ArrayLike, sample_weight: ArrayLike | None, callbacks: Iterable[Callback] | None
    ) -> Samples:
        """Fit, and return the encoded rows."""
        encoder, random = TableEncoder.of(x), Random(self.seed, self.device)
        if encoder is not None and self.scale == "none":
            encoder.fit_scales(x, standardize=False, weight=sample_weight)
        missing = self.missing or marks_gaps(x)
        data = training_samples(
            x if encoder is None else encoder(x, missing), self.mass, sample_weight, missing=missing
        )
        exclude_blank_rows(data, encoder)
        checks.count("n_clusters", self.n_clusters or 1, maximum=len(data))
        size = sample_size(data.weighted_rows, self.n_clusters)
        rows, weight = draw_rows(data, size, random)
        with torch.device(self.device):
            preprocessor, detector, geometry = Preprocessor(), NoiseDetector(), Dendrogram()
        preprocessor.fit(rows, weight, self.scale, random, drop_unrelated=True)
        sample = prepare(rows, weight, preprocessor, random)
        found = find_hierarchy(sample, self.n_clusters, len(rows), data.weighted_rows > size, random)
        geometry.leaves, geometry.heights = sample.points[found.leaves], found.heights
        som = map_of_cut(geometry, found.mass, found.count, callbacks)

        self.preprocessor, self.detector, self.mass = preprocessor, detector, found.mass
        self.encoder = encoder
        self.examples = (rows[:: 1 + len(rows) // _EXAMPLES] if missing else rows[:0, :0]).clone()
        self.counts = self.counts.new_tensor([*found.stability])
        self.stabilities = found.mass.new_tensor([*found.stability.values()])
        self.gaussian = self.gaussian.new_tensor(found.method == "gaussian")
        self.mixture.coefficients = self.mixture.coefficients.new_empty(0)
        if self.noise:
            detector.fit(sample.points, sample.mass, found.leaves, found.near)
        self._use(som)
        return data

    @fitting
    def cut(self, count: int) -> Self:
        """A copy with `count` clusters, from the same tree: each is a union, or a part, of this model's."""
        self._require_fit(self.names)
        if not isinstance(self.som.geometry, Dendrogram):
            raise RuntimeError("this model was saved by version 0.2.0, without a hierarchy: fit it again")
        checks.count("count", count, maximum=min(MAX_CLUSTERS, len(self.mass)))
        model = copy.deepcopy(self)
        model.n_clusters, geometry = count, model.som.geometry
        assert isinstance(geometry, Dendrogram)
        return model._use(map_of_cut(geometry, self.mass, count, None))

    def predict(self, x: ArrayLike) -> Tensor:
        """The cluster of each row of `x` `(*, D)`, as `(*,)` int64. Noise and blank rows get -1."""
        return self._labels(self._samples(x))

    @no_autocast_no_compile
    def _labels(self, data: Samples) -> Tensor:
        search = self._search()

        def label(rows: Tensor) -> Tensor:
            units, leaf = search(points := self._points(rows).to(self.som.weight))
            labels = self.names.gather(0, units)
            if self.noise:
                labels.masked_fill_(self.detector(points, units, leaf), -1)
            return labels.masked_fill_(blank_rows(rows, self.encoder), -1) if data.missing else labels

        return data.map(label, torch.int64)

    @no_autocast_no_compile
    def predict_proba(self, x: ArrayLike) -> Tensor:
        """Each row's share in every cluster, `(*, count)`, by the votes of its 32 nearest leaves.

        The cluster that `predict` gives, unless that is -1, always has the largest share.
        """
        data, search, leaves = self._samples(x), self._search(), self.leaves
        labels = self.names[search(leaves)[0]]

        def shares(rows: Tensor) -> Tensor:
            points = self._points(rows).to(leaves)
            near = nearest(points, leaves, min(_VOTERS, len(leaves)))
            distances = distances_to(points, leaves, near).clamp_(min=1e-12)
            # Votes fade beyond the eighth leaf, or beyond three times the second's distance if that is
            # less, as in a small cluster. The nearest leaf is skipped, since it may be the row itself.
            reach = distances[:, :8][:, -1:].minimum(3 * distances[:, :2][:, -1:])
            votes = (reach / distances).clamp_(max=1) ** 4
            votes = plane_sums(votes, labels[near], self.count)
            votes.scatter_(1, self.names[search(points)[0]][:, None], 1.001 * votes.amax(1, keepdim=True))
            return votes / votes.sum(1, keepdim=True)

        return data.map(shares, torch.float32, self.count)

    @no_autocast_no_compile
    def anomaly_score(self, x: ArrayLike) -> Tensor:
        """Each row's anomaly score, `(*,)`: its mean distance from its second to tenth nearest leaves.

        An unusual value in a column that was left out, such as a constant one, adds to it.
        """
        data, leaves = self._samples(x), self.leaves

        def distance(rows: Tensor) -> Tensor:
            points = self._points(rows).to(leaves)
            near = nearest(points, leaves, min(10, len(leaves)))
            distances = distances_to(points, leaves, near[:, 1:] if len(leaves) > 1 else near)
            return distances.mean(1) + self.preprocessor.excess(rows)

        return data.map(distance, torch.float32)

    @no_autocast_no_compile
    def transform(self, x: ArrayLike) -> Tensor:
        """The rows in the coordinates that are clustered, `(*, R)`, which `som` takes."""
        return self._samples(x).map(self._points, torch.float32, self.preprocessor.axes.shape[1])

    def fit_predict(self, x: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Tensor:
        """`fit`, then `predict` on the same rows."""
        return self._labels(self._fit(x, sample_weight, None))

    def forward(self, x: ArrayLike) -> Tensor:
        return self.predict(x)

    def _use(self, som: Map) -> Self:
        self.som, self.names = som, torch.arange(len(som.weight), device=self.device)
        if self.noise:
            self.detector.set_thresholds(som.predict(self.detector.points), self.count)
        return self

    def _search(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A function from preprocessed rows to their units and their nearest leaves."""
        geometry, locate = self.som.geometry, Search(self.leaves)
        if isinstance(geometry, Dendrogram):
            units = geometry.leaf_units(self.som.weight)
            return lambda points: (units[leaf := locate(points)[:, 0]], leaf)
        search = geometry.search(self.som.weight, 1)  # Format 2 has a geodesic map, and no tree.
        assign = self.mixture if self.mixture.coefficients.numel() else lambda points: search(points)[:, 0]
        return lambda points: (assign(points), locate(points)[:, 0])

    def _samples(self, x: ArrayLike) -> Samples:
        self._require_fit(self.names)
        centre, missing = self.preprocessor.centre, bool(self.examples.numel())
        by_name = self.encoder or (TableEncoder(self.columns) if self.columns else None)
        return as_samples(
            x if by_name is None else by_name(x, missing), centre, features=len(centre), missing=missing
        )

    def _points(self, rows: Tensor) -> Tensor:
        if self.examples.numel():
            rows = filled(rows, self.examples.to(rows), self.preprocessor.scale)
        return self.preprocessor(rows)

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        if prefix + "som.header" in state:  # The map's size is found by fitting, so it is built anew.
            self.som = rebuild(state, prefix + "som.").to(self.device)

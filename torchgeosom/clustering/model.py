"""`GeodesicClustering`, and its functional form `cluster`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self, get_args

import torch
from torch import Tensor

from .. import checks
from ..choices import Scaling
from ..data.arrays import ArrayLike
from ..data.inputs import as_samples, training_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..maps import Callback, GeodesicSOM
from ..ops import cell_medians, cell_sums, nearest
from ..ops.runtime import no_autocast_no_compile
from ..saving import Model, empty, fitting, rebuild
from .mixture import Mixture
from .neighbors import NeighborGraph
from .preprocessing import Preprocessor

MAX_CLUSTERS = 500

# (beta * D, power): how strongly paths avoid low density, and the exponent of distance in a map's objective.
_LOW_BETA = 1.5, 1.0
_HIGH_BETA = 12.0, 0.125
_MARGIN = 0.8  # a partition wins if its normalized cut is below this fraction of the best so far
_SAMPLE_ROWS = 10_000  # more rows resolve smaller clusters, and take longer


def cluster(
    x: ArrayLike,
    n_clusters: int | None = None,
    seed: int | None = 0,
    *,
    sample_weight: ArrayLike | None = None,
    noise: bool = False,
    scale: Scaling = "auto",
) -> Tensor:
    """Cluster the rows of `x` `(N, D)` on their own device. See `GeodesicClustering`, the model behind it.

    Returns:
        `(N,)` int64: 0 for the largest cluster, and so on; with `noise`, -1 for an outlier.

    Example:
        >>> angle = torch.linspace(0, 6.28, 400)
        >>> ring = torch.stack([angle.cos(), angle.sin()], 1)
        >>> cluster(torch.cat([ring[::2], 2 * ring])).unique_consecutive().tolist()
        [1, 0]
    """
    with torch.device(x.device if isinstance(x, Tensor) else "cpu"):
        model = GeodesicClustering(n_clusters, seed, noise=noise, scale=scale)
    return model.fit_predict(x, sample_weight)


class GeodesicClustering(Model):
    """Clusters of any shape, from geodesic maps with a unit for each.

    Three partitions of a sample are compared: by a map with a low beta, whose paths mildly prefer high
    density; by a Gaussian mixture initialized from it; and by a map with a high beta, whose paths rarely
    cross a density valley. The mixture is preferred, as it separates overlapping clusters best, unless a
    map has a clearly lower normalized cut on the nearest-neighbour graph.

    Args:
        n_clusters: Up to 500. None finds the number, which can be 1.
        seed: None is a new seed each time.
        noise: Label a row -1 if its density is far below its cluster's median.
        scale: `"standard"` gives each column unit variance, and `"none"` keeps their proportions. `"auto"`
            standardizes if their spreads differ eightfold, or a hundredfold for up to three columns.
        columns: The columns' names, which are saved with the model.

    Attributes:
        count: The number of clusters.
        preprocessor: Maps rows to the coordinates that are clustered.
        som: The `GeodesicSOM` in those coordinates, with its density and its graph.
    """

    names: Tensor  # each unit's cluster
    noise_thresholds: Tensor  # each unit's noise threshold, as a log-density
    structural = ("noise",)

    def __init__(
        self,
        n_clusters: int | None = None,
        seed: int | None = 0,
        *,
        noise: bool = False,
        scale: Scaling = "auto",
        columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(names=torch.empty(0, dtype=torch.int64), noise_thresholds=empty())
        if n_clusters is not None:
            n_clusters = checks.count("n_clusters", n_clusters, maximum=MAX_CLUSTERS)
        self.n_clusters = n_clusters
        self.seed = checks.seed(seed)
        self.noise = checks.flag("noise", noise)
        self.scale = checks.choice("scale", scale, *get_args(Scaling))
        self.columns = None if columns is None else list(map(str, columns))
        self.preprocessor, self.som, self.mixture = Preprocessor(), GeodesicSOM(1), Mixture()

    @property
    def fitted(self) -> bool:
        return self.som.fitted

    @property
    def count(self) -> int:
        return len(self.names)

    @fitting
    def fit(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Fit to `x` `(N, D)`, of any array type or a DataLoader. The callbacks go to each map's `fit`."""
        data, random = (
            training_samples(x, self.noise_thresholds, sample_weight),
            Random(self.seed, self.device),
        )
        count, callbacks = self.n_clusters, list(callbacks or ())
        checks.count("n_clusters", count or 1, maximum=len(data))
        rows, weight = weighted_sample(data, max(_SAMPLE_ROWS, 160 * min(count or 0, 200)), random)
        with torch.device(self.device):
            preprocessor, mixture = Preprocessor().fit(rows, weight, self.scale, random), Mixture()
        count = count or _estimate_count(rows, weight, preprocessor, random)
        points, weight = _distinct(preprocessor(rows), weight)
        graph = NeighborGraph(points, weight, counting=False) if len(points) > 1 else None
        count = min(count, len(points), MAX_CLUSTERS)
        seed = random.seed()
        som = _train(points, weight, count, _LOW_BETA, seed, callbacks)
        labels = som.predict(points)
        if graph and 1 < count < len(points):
            # Small samples in many dimensions have spurious valleys, so they need a stricter margin.
            margin = min(_MARGIN, math.exp(-2 * points.shape[1] / math.sqrt(len(points))))
            low_beta_labels, mixture_labels = labels, mixture.fit(points, weight, labels, count)(points)
            best_cut, labels = graph.normalized_cut(mixture_labels, count), mixture_labels
            if (cut := graph.normalized_cut(low_beta_labels, count)) < margin * best_cut:
                best_cut, labels = cut, low_beta_labels
            if best_cut > 0:
                high_beta_som = _train(points, weight, count, _HIGH_BETA, seed, callbacks)
                if graph.normalized_cut(found := high_beta_som.predict(points), count) < margin * best_cut:
                    som, labels = high_beta_som, found
            if labels is not mixture_labels:
                mixture.coefficients = mixture.coefficients.new_empty(0)

        self.preprocessor, self.som, self.mixture = preprocessor, som, mixture
        self.names = cell_sums(weight, labels, count).argsort(descending=True, stable=True).argsort()
        self.noise_thresholds = self.noise_thresholds.new_empty(0)
        if self.noise:
            self.noise_thresholds = _noise_thresholds(_knn_log_density(som, points), labels, count, weight)
        return self

    @no_autocast_no_compile
    def predict(self, x: ArrayLike) -> Tensor:
        """The cluster of each row of `x` `(*, D)`, as `(*,)` int64."""
        self._require_fit(self.names)
        search = self.som.geometry.search(self.som.weight, 1)

        def label(rows: Tensor) -> Tensor:
            points = self.preprocessor(rows).to(self.som.weight)
            units = self.mixture(points) if self.mixture.coefficients.numel() else search(points)[:, 0]
            labels = self.names.gather(0, units)
            if self.noise:
                labels.masked_fill_(_knn_log_density(self.som, points) < self.noise_thresholds[units], -1)
            return labels

        return self._samples(x).map(label, torch.int64)

    @no_autocast_no_compile
    def transform(self, x: ArrayLike) -> Tensor:
        """The rows in the coordinates that are clustered, `(*, R)`, where `som` and its graph live."""
        self._require_fit(self.names)
        return self._samples(x).map(self.preprocessor, torch.float32, self.preprocessor.axes.shape[1])

    def fit_predict(self, x: ArrayLike, sample_weight: ArrayLike | None = None) -> Tensor:
        return self.fit(x, sample_weight).predict(x)

    def forward(self, x: ArrayLike) -> Tensor:
        return self.predict(x)

    def _samples(self, x: ArrayLike) -> Samples:
        return as_samples(x, self.preprocessor.centre, features=len(self.preprocessor.centre))

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        if prefix + "som.header" in state:  # whose size is found by fitting
            self.som = rebuild(state, prefix + "som.").to(self.device)


def _distinct(points: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    points, inverse = points.unique(dim=0, return_inverse=True)
    return points, cell_sums(weight.float(), inverse, len(points))


def _estimate_count(rows: Tensor, weight: Tensor, preprocessor: Preprocessor, random: Random) -> int:
    """Estimate the number of clusters. Integer columns are jittered, so that each value is not a peak."""
    points, mass = _distinct(preprocessor(rows), weight)
    if len(points) <= 5:
        return len(points) if len(rows) >= 5 * len(points) else 1
    is_integer = (rows == rows.round()).all(0)
    if len(points) > 40 and is_integer.any():
        rows, weight = _distinct(rows, weight)
        jitter = is_integer * (random.uniform(*rows.shape).to(rows) - 0.5)
        points, mass = _distinct(preprocessor(rows + jitter), weight)
    return NeighborGraph(points, mass, counting=True).count(random)


def _train(
    x: Tensor, weight: Tensor, count: int, metric: tuple[float, float], seed: int, callbacks: list[Callback]
) -> GeodesicSOM:
    vertices = max(min(max(600, 16 * count), len(x) // 3, 4000), min(max(3 * count, 12), len(x)))
    total_beta, power = metric
    with torch.device(x.device):
        som = GeodesicSOM(
            count,
            vertices=vertices,
            samples=len(x),
            beta=total_beta / x.shape[1],
            power=power,
            entries=2,
            exchanges=True,
            seed=seed,
        )
    return som.float().fit(x, weight, callbacks)


def _knn_log_density(som: GeodesicSOM, points: Tensor) -> Tensor:
    """A k-nearest-neighbour log-density, from the graph vertices' masses and distances.

    Unlike the map's own density, it is not biased toward the training rows in high dimensions.
    """
    vertices = som.graph.vertices
    near = nearest(points, vertices, min(4, len(vertices))).T
    others = near[1:] if len(near) > 1 else near  # the nearest vertex may be the row itself
    squares = torch.stack([(points - vertices[index]).square().sum(1) for index in others]).mean(0)
    return som.density.weights[near].sum(0).log() - points.shape[1] / 2 * squares.clamp_(min=1e-30).log()


def _noise_thresholds(log_density: Tensor, labels: Tensor, count: int, weight: Tensor) -> Tensor:
    """Each cluster's median log-density, minus five median absolute deviations (at least 1.5)."""

    def medians(values: Tensor) -> Tensor:
        return cell_medians(values[:, None], labels, count, weight, norm=None).marginal[:, 0].nan_to_num()

    median = medians(log_density)
    return median - (5 * medians((log_density - median[labels]).abs())).clamp(min=1.5)

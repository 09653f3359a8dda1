"""Every row's class from a few labelled rows: `spread_labels`, and the model behind it."""

from typing import Any, Self, get_args

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from . import checks
from .choices import Scaling
from .clustering.preprocessing import Preprocessor
from .data.arrays import ArrayLike
from .data.inputs import as_samples, training_samples
from .data.randomness import Random
from .data.samples import Samples, Subset
from .data.sampling import subsample
from .geometry.cmeans import k_means_centres
from .geometry.neighbors import Memberships, NeighborGraph
from .maps.labels import named_classes, numbered_classes
from .ops import nearest
from .ops.runtime import no_autocast_no_compile
from .ops.search.euclidean import distances_to
from .saving import empty, fitting
from .tables.encoder import TableEncoder
from .tables.model import TableModel

_SAMPLE_ROWS = 16_000  # The graph is built on a sample of this many rows.
_FEW_FEATURES = 4
_DISCRIMINANT_SHARE = 0.4  # It is under a half, so that the graph decides wherever it is sure.
_DISCRIMINANT_ROUNDS = 2
_SHRINKAGE = 0.1  # how far the classes' shared covariance is shrunk toward a sphere


def spread_labels(x: ArrayLike, y: ArrayLike, seed: int | None = 0, *, scale: Scaling = "auto") -> Any:
    """Give each row of `x` `(N, D)` a class, on the rows' own device. A row that has a label keeps it.

    `y` `(N,)` holds integers or names, with -1, None or NaN where the class is unknown. `LabelSpreader`
    describes the method. It also gives probabilities, labels new rows, and suggests what to label next.

    Returns:
        `(N,)`: an int64 tensor, or a NumPy array if the classes are names.

    Example:
        >>> angle = torch.linspace(0, 6.28, 400)
        >>> ring = torch.stack([angle.cos(), angle.sin()], 1)
        >>> y = torch.full((800,), -1)
        >>> y[0], y[400] = 7, 9
        >>> spread_labels(torch.cat([ring, 2 * ring]), y).unique_consecutive().tolist()
        [7, 9]
    """
    with torch.device(x.device if isinstance(x, Tensor) else "cpu"):
        model = LabelSpreader(seed=seed, scale=scale)
    return model.fit_predict(x, y)


class LabelSpreader(TableModel):
    """A classifier that learns from a few labelled rows, and from the shape of the unlabelled ones.

    The labels spread by random walks (Zhou et al. 2004) over k-means cells that are linked by the rows they
    share. A linear discriminant is then fitted to the classes that result. It finds the directions that tell
    the classes apart, and has 40% of the final vote. A row takes the votes of its five nearest cells.

    Args:
        vertices: The most cells. More resolve finer borders, and take longer.
        seed: None is a new seed each time.
        scale: As for `GeodesicClustering`.

    Attributes:
        classes: The distinct labels, ascending, which is the order of `predict_proba`'s columns.

    Example:
        >>> x = torch.cat([torch.randn(200, 2), torch.randn(200, 2) + 9])
        >>> model = LabelSpreader().fit(x, ["low"] + [None] * 398 + ["high"])
        >>> model.predict([[0.0, 1], [8, 9]]).tolist(), model.predict_proba(x).shape
        (['low', 'high'], torch.Size([400, 2]))
    """

    labels: Tensor  # (C,): the classes, or their indices in `class_names`
    points: Tensor  # (V, R): the cells' centres, in the preprocessed coordinates
    votes: Tensor  # (V, C)
    evidence: Tensor  # (V,): how often walks from the labelled rows reach each cell

    def __init__(self, vertices: int = 1500, seed: int | None = 0, *, scale: Scaling = "auto") -> None:
        super().__init__(
            labels=torch.empty(0, dtype=torch.int64), points=empty(), votes=empty(), evidence=empty()
        )
        self.vertices, self.seed = checks.count("vertices", vertices), checks.seed(seed)
        self.scale = checks.choice("scale", scale, *get_args(Scaling))
        self.preprocessor = Preprocessor()

    @property
    def fitted(self) -> bool:
        return self.votes.numel() > 0

    @property
    def classes(self) -> Any:
        return named_classes(self.labels, self.class_names)

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Learn from the rows `x` `(N, D)`. `y` `(N,)` has -1, None or NaN where the class is unknown."""
        self._fit(x, y)
        return self

    def fit_predict(self, x: ArrayLike, y: ArrayLike) -> Any:
        """`fit`, and then `predict` on the same rows, except that a row with a label keeps it."""
        given, found = self._fit(x, y), self._class_indices(x)
        given = given.view_as(found)
        return named_classes(self.labels[given.where(given >= 0, found)], self.class_names)

    def predict(self, x: ArrayLike) -> Any:
        """The class of each row of `x` `(*, D)`: an int64 tensor, or a NumPy array of names."""
        return named_classes(self.labels[self._class_indices(x)], self.class_names)

    def forward(self, x: ArrayLike) -> Tensor:
        return self.predict_proba(x)

    @no_autocast_no_compile
    def predict_proba(self, x: ArrayLike) -> Tensor:
        """Each row's share of the vote for every class, `(*, C)`. The shares are not calibrated."""
        return self._samples(x).map(
            lambda rows: self._vote(self.preprocessor(rows)), torch.float32, len(self.labels)
        )

    @no_autocast_no_compile
    def anomaly_score(self, x: ArrayLike) -> Tensor:
        """Each row's distance from the nearest cell, `(*,)`. A distant row's class is unreliable."""

        def distance(rows: Tensor) -> Tensor:
            points = self.preprocessor(rows)
            return distances_to(points, self.points, nearest(points, self.points))[:, 0]

        return self._samples(x).map(distance, torch.float32)

    @fitting
    def suggest(self, x: ArrayLike, count: int = 10) -> Tensor:
        """The indices of the `count` rows of `x` `(N, D)` that are most worth labelling next, the best first.

        Each row lies in a large area where two classes have similar votes, or which the labels barely reach.
        """
        data = self._samples(x)
        checks.count("count", count, maximum=min(len(data), _SAMPLE_ROWS))
        sample = subsample(data, _SAMPLE_ROWS, Random(self.seed, self.device))
        rows = Memberships.of(self.preprocessor(sample.whole()), self.points)
        graph = NeighborGraph(rows, sample.shares(), len(self.points))
        ranked = torch.nn.functional.pad(self.votes, (0, 1)).topk(2).values
        unreached = 1 / (1 + self.evidence / self.evidence.mean())
        doubt = (unreached * (1 - ranked[:, 0] + ranked[:, 1]))[:, None]
        chosen = torch.empty(0, dtype=torch.int64, device=self.device)
        for _ in range(count):
            worth = rows.interpolate(graph.smooth(doubt, 0.8) * graph.degrees[:, None])[:, 0]
            chosen = torch.cat([chosen, worth.index_fill_(0, chosen, -1).argmax()[None]])
            # Its label would settle the cells that walks from it reach.
            start = Memberships(*(field[chosen[-1:]] for field in rows)).accumulate(
                doubt.new_ones(1, 1), len(doubt)
            )
            reach = graph.smooth(start, 0.9)
            doubt = doubt / (1 + 100 * reach / reach.max())
        return sample.index.to(self.device)[chosen]

    @fitting
    def _fit(self, x: ArrayLike, y: ArrayLike) -> Tensor:
        """Fit, and return each row's index among the classes, or -1."""
        encoder, random = TableEncoder.of(x), Random(self.seed, self.device)
        if encoder is not None and self.scale == "none":
            encoder.fit_scales(x, standardize=False)
        data = training_samples(x if encoder is None else encoder(x, missing=False), self.points, None)
        names, labels, given = numbered_classes(y, data, unknown=-1)
        (labelled,) = torch.where(given >= 0)
        sample = subsample(data, _SAMPLE_ROWS, random)
        rows, weight = sample.whole(), sample.shares()
        with torch.device(self.device):
            preprocessor = Preprocessor().fit(rows, weight, self.scale, random)
        points, weight = preprocessor(rows), weight.float()
        known = Subset(data, labelled).map(preprocessor, torch.float32, points.shape[1])

        # In few features, a cell of several rows spans the chance gaps that would break a curve into pieces.
        most = max(30, len(points) // 3) if points.shape[1] <= _FEW_FEATURES else len(points)
        vertices = k_means_centres(points, weight, min(self.vertices, most), random)
        self.votes, self.evidence = _vote(points, weight, known, given[labelled], vertices)
        self.points, self.labels, self.class_names = vertices, labels, names
        self.preprocessor, self.encoder = preprocessor, encoder
        return given

    @no_autocast_no_compile
    def _class_indices(self, x: ArrayLike) -> Tensor:
        return self._samples(x).map(lambda rows: self._vote(self.preprocessor(rows)).argmax(1), torch.int64)

    def _vote(self, points: Tensor) -> Tensor:
        return Memberships.of(points, self.points).interpolate(self.votes)

    def _samples(self, x: ArrayLike) -> Samples:
        self._require_fit(self.votes)
        centre = self.preprocessor.centre
        return as_samples(self._encoded(x, missing=False), centre, features=len(centre))


def _vote(
    points: Tensor, weight: Tensor, known: Tensor, classes: Tensor, vertices: Tensor
) -> tuple[Tensor, Tensor]:
    """Each vertex's vote `(V, C)` and evidence `(V,)`, from a sample and the `known` points' `classes`."""
    count, targets = len(vertices), one_hot(classes).float()
    rows, known_rows = Memberships.of(points, vertices), Memberships.of(known, vertices)
    graph = NeighborGraph(rows, weight, count)
    by_walks, evidence = graph.spread(known_rows.accumulate(targets, count))
    votes, both = by_walks, torch.cat([points, known])
    for _ in range(_DISCRIMINANT_ROUNDS if targets.shape[1] > 1 else 0):
        # A row counts for its likeliest class, by the margin over the next.
        top, likeliest = rows.interpolate(votes).topk(2)
        guesses = one_hot(likeliest[:, 0], targets.shape[1]) * (top[:, :1] - top[:, 1:])
        posterior = _discriminant(both, torch.cat([guesses, targets]))[: len(points)]
        at_vertices = rows.accumulate(posterior * weight[:, None], count) / graph.degrees[:, None].clamp(
            min=1e-30
        )
        votes = by_walks.lerp(graph.smooth(at_vertices, 0.5), _DISCRIMINANT_SHARE)
    return torch.nn.functional.normalize(votes + 1e-12, p=1), evidence


def _discriminant(x: Tensor, weight: Tensor) -> Tensor:
    """The posteriors `(N, C)` of linear discriminant analysis, given each row's `weight` in each class."""
    x, weight = x.double(), weight.double()
    mass = weight.sum(0)[:, None]
    means = weight.T @ x / mass
    covariance = ((x * weight.sum(1, keepdim=True)).T @ x - (means * mass).T @ means) / mass.sum()
    sphere = torch.eye(x.shape[1], dtype=x.dtype, device=x.device) * (covariance.diagonal().mean() + 1e-9)
    slopes = torch.linalg.solve(covariance.lerp(sphere, _SHRINKAGE), means.T)
    return (x @ slopes - (means * slopes.T).sum(1) / 2).softmax(1).float()

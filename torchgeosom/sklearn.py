"""Maps, clustering and embedding as scikit-learn estimators. This module needs the `sklearn` extra."""

import copy
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from .choices import Scaling
from .clustering import GeodesicClustering
from .data.arrays import ArrayLike, unwrapped
from .data.lazy import NDArray
from .geometry import LearningMetric
from .geometry.metrics import Metric
from .lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from .maps import SOM, EmbeddingSOM
from .rules.schedules import Schedule
from .tables.encoder import FeatureWeight
from .tables.frames import is_frame


def _seed(state: int | np.random.RandomState | None) -> int:
    return int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31))


def _validated(estimator: BaseEstimator, x: ArrayLike, reset: bool, missing: bool) -> Any:
    """A frame goes to the model as it is, which matches its columns by name and encodes them."""
    if not is_frame(x):
        options = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan" if missing else True}
        sparse = estimator.__sklearn_tags__().input_tags.sparse and "csr"
        return validate_data(estimator, unwrapped("X", x), reset=reset, accept_sparse=sparse, **options)
    return validate_data(estimator, x, skip_check_array=True) if reset else x


def _dtype(x: ArrayLike) -> type[np.floating[Any]]:
    return np.float32 if getattr(x, "dtype", None) == np.float32 else np.float64


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        shape: Shape | Lattice = (10, 10),
        *,
        mode: str = "batch",
        epochs: int = 10,
        sigma: Schedule | None = None,
        learning_rate: Schedule | None = None,
        frequency_sensitive: bool = False,
        narrowing: bool = False,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Metric = "euclidean",
        missing: bool = False,
        init: ArrayLike = "pca",
        subsample: bool = True,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.shape = shape
        self.mode = mode
        self.epochs = epochs
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.frequency_sensitive = frequency_sensitive
        self.narrowing = narrowing
        self.topology = topology
        self.periodic = periodic
        self.neighborhood = neighborhood
        self.metric = metric
        self.missing = missing
        self.init = init
        self.subsample = subsample
        self.standardize = standardize
        self.feature_weight = feature_weight
        self.random_state = random_state
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self.missing, True
        return tags

    def _validated(self, x: ArrayLike, reset: bool) -> Any:
        return _validated(self, x, reset, self.missing)

    def _rows(self, x: ArrayLike) -> NDArray:
        check_is_fitted(self, "som_")
        return self._validated(x, reset=False)

    def _new_map(self, x: NDArray) -> SOM:
        settings = self.get_params(deep=False)
        settings["metric"] = copy.deepcopy(self.metric)  # fitting must not change a given geometry
        device, seed = settings.pop("device"), settings.pop("random_state")
        return SOM(**settings, seed=_seed(seed)).to(
            device, torch.float64 if _dtype(x) == np.float64 else torch.float32
        )


class SOMTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Like `KMeans`: `predict` gives the best-matching unit (BMU), and `transform` the distances.

    The parameters are those of `SOM`, with `random_state` for its seed, and a `device`.

    Attributes:
        som_: The fitted `SOM`.
        cluster_centers_: Its units, `(K, D)`. For a data frame, they are in the columns' own units.

    Example:
        >>> SOMTransformer((2, 3)).fit_transform(np.random.rand(50, 4)).shape
        (50, 6)
    """

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the map. `y` is used only with `metric="learning"`."""
        som = self._new_map(X := self._validated(X, reset=True))
        labels = y if isinstance(som.geometry, LearningMetric) else None
        self.som_ = som.fit(X, sample_weight=sample_weight, labels=labels)
        return self

    def partial_fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        fresh = not hasattr(self, "som_")
        X = self._validated(X, reset=fresh)
        self.som_ = (self._new_map(X) if fresh else self.som_).partial_fit(X, sample_weight=sample_weight)
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        X = self._rows(X)
        return self.som_.predict(X).cpu().numpy()

    def fit_predict(self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None) -> NDArray:
        return self.fit(X, y, sample_weight).predict(X)

    def transform(self, X: ArrayLike) -> NDArray:
        X = self._rows(X)
        return self.som_.distances(X).cpu().numpy().astype(_dtype(X), copy=False)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the quantization error."""
        X = self._rows(X)
        return -self.som_.quantization_error(X, sample_weight)

    @property
    def cluster_centers_(self) -> NDArray:
        of_frame = self.som_.encoder and self.som_.encoder.names
        return (self.som_.prototypes if of_frame else self.som_.weight).cpu().numpy()

    @property
    def _n_features_out(self) -> int:
        return len(self.som_.weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class SOMClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Trains a map, gives each unit the majority class of its rows, and predicts the class of a row's BMU.

    The parameters are those of `SOMTransformer`.

    Attributes:
        som_: The fitted `SOM`, whose labels index `classes_`.
        classes_: The classes, sorted.

    Example:
        >>> SOMClassifier(2).fit([[0], [1], [8], [9]], list("aabb")).predict([[7]]).tolist()
        ['b']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        y, X = validate_data(self, y=y), self._validated(X, reset=True)
        check_consistent_length(X, y)
        check_classification_targets(y)
        self.classes_, y = np.unique(y, return_inverse=True)
        self.som_ = self._new_map(X).fit(X, sample_weight=sample_weight, labels=y)
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        X = self._rows(X)
        return self.classes_[self.som_.classify(X).cpu().numpy()]


class SOMRegressor(MultiOutputMixin, RegressorMixin, _Estimator):  # type: ignore[misc]
    """Trains a map without the targets, and predicts them by a linear model at each unit.

    The parameters are those of `SOMTransformer`, except that arrays too are standardized by default. `som_`
    is the fitted `SOM`, whose `regress` describes the method.

    Example:
        >>> x = np.linspace(0, 3, 300)[:, None]
        >>> SOMRegressor(10).fit(x, x[:, 0] ** 2).predict([[2.0]]).round().tolist()
        [4.0]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        y = validate_data(self, y=y, multi_output=True, y_numeric=True)
        check_consistent_length(X := self._validated(X, reset=True), y)
        som = self._new_map(X)
        if som.standardize is None:
            som.standardize = som.geometry.allows_scaling and isinstance(som.init, str)
        self.som_ = som.fit(X, sample_weight=sample_weight, targets=y)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The targets, and with `return_std` their uncertainty too."""
        X = self._rows(X)
        values, deviations = (field.cpu().numpy() for field in self.som_.regress(X, return_std=True))
        return (values, deviations) if return_std else values


class SOMEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`EmbeddingSOM` as a transformer that can stand where UMAP does. `n_components` is its `dim`.

    Attributes:
        som_: The fitted `EmbeddingSOM`.
        embedding_: The training rows' places, `(N, n_components)` in float32.

    Example:
        >>> SOMEmbedding(n_components=3).fit_transform(np.random.rand(200, 10)).shape
        (200, 3)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        units: int = 1500,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        standardize: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.units = units
        self.metric = metric
        self.standardize = standardize
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        X, seed = _validated(self, X, reset=True, missing=False), _seed(self.random_state)
        som = EmbeddingSOM(
            self.units, self.n_components, metric=self.metric, standardize=self.standardize, seed=seed
        )
        self.som_ = som.to(self.device).fit(X)
        self.embedding_, self._n_features_out = som.positions(X).cpu().numpy(), self.n_components
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> NDArray:
        return self.fit(X).embedding_

    def transform(self, X: ArrayLike) -> NDArray:
        check_is_fitted(self, "som_")
        return self.som_.positions(_validated(self, X, reset=False, missing=False)).cpu().numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags


class GeodesicClusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`GeodesicClustering` with its parameters, `random_state` for its seed, and a `device`.

    Attributes:
        model_: The fitted `GeodesicClustering`, whose `cut` gives other counts.
        labels_: The training rows' clusters.
        n_clusters_: Their number.

    Example:
        >>> GeodesicClusterer(2).fit(np.random.rand(200, 2)).n_clusters_
        2
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        noise: bool = False,
        scale: Scaling = "auto",
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.n_clusters = n_clusters
        self.noise = noise
        self.scale = scale
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        X = _validated(self, X, reset=True, missing=False)
        if X.shape[0] < (self.n_clusters or 1):
            raise ValueError(f"n_samples={X.shape[0]} must be at least n_clusters={self.n_clusters}")
        model = GeodesicClustering(
            self.n_clusters, _seed(self.random_state), noise=self.noise, scale=self.scale
        )
        self.model_ = model.to(self.device).fit(X)
        self.labels_, self.n_clusters_ = model.predict(X).cpu().numpy(), model.count
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        X = self._rows(X)
        return self.model_.predict(X).cpu().numpy()

    def predict_proba(self, X: ArrayLike) -> NDArray:
        X = self._rows(X)
        return self.model_.predict_proba(X).cpu().numpy()

    def _rows(self, x: ArrayLike) -> NDArray:
        check_is_fitted(self, "model_")
        return _validated(self, x, reset=False, missing=False)

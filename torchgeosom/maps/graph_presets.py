"""Presets that learn their lattice with their units."""

from typing import Any, Literal

from torch import Tensor

from .. import checks, rules
from ..data.arrays import ArrayLike, as_numbers
from ..geometry.metrics import Metric, as_geometry
from ..lattice import Grid
from ..rules.schedules import Schedule
from ..tables.encoder import FeatureWeight
from .presets import Preset


class GrowingSOM(Preset):
    """LARFSOM (Araujo and Costa 2009): a map that starts with two units, and adds more where rows need them.

    Args:
        units, threshold, options: As for `rules.Growing`: `learning_rate`, `decay`, `epochs`, `tolerance`,
            `scale` and `subsample`.
        init: The first units, `(K, D)`, linked in a chain. By default, two rows at random.
        metric, standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        weight: The units, in the order in which they were added.
        edges: `(E, 2)`: their links, which `lattice` holds as a `Graph`.

    Example:
        >>> import torch
        >>> corners = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]).repeat(50, 1)
        >>> GrowingSOM(4).fit(corners).hits(corners).tolist()
        [50, 50, 50, 50]
    """

    edges: Tensor
    structural = ("metric",)

    def __init__(
        self,
        units: int | None = None,
        threshold: float | None = None,
        *,
        metric: Metric = "euclidean",
        init: ArrayLike | None = None,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
        **options: Any,
    ) -> None:
        if init is not None and len((init := as_numbers("init", init)).shape) != 2:
            raise ValueError(f"init must have shape (K, D), a row for each unit, got {tuple(init.shape)}")
        rule = rules.Growing(units=units, threshold=threshold, **options)
        super().__init__(
            Grid(1 if init is None else len(init)),
            as_geometry(metric),
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )


class NeuralGas(Preset):
    """Neural gas (Martinetz and Schulten 1991): a map with no fixed lattice, ordered by distance ranks.

    It follows data of any shape, and depends less on its start than k-means does.

    Args:
        units: How many, up to 20,000.
        epochs, sigma, subsample: As for `rules.BatchNeuralGas`.
        metric, missing, init, standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        edges: `(E, 2)`: the pairs of units that are nearest to a row, which `lattice` holds as a `Graph`.

    Example:
        >>> sorted(NeuralGas(2).fit([[0.0], [1.0], [10.0], [11.0]]).weight.flatten().tolist())
        [0.5, 10.5]
    """

    edges: Tensor
    structural = "units", "metric"

    def __init__(
        self,
        units: int,
        *,
        epochs: int = 30,
        sigma: Schedule | None = None,
        metric: Metric = "euclidean",
        missing: bool = False,
        init: ArrayLike = "sample",
        subsample: bool = True,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        rule = rules.BatchNeuralGas(epochs=epochs, sigma=sigma, subsample=subsample)
        super().__init__(
            Grid(checks.count("units", units)),
            as_geometry(metric, missing),
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )


class DynamicSOM(Preset):
    """A SOM whose lattice is rebuilt from its units at each epoch, so that it branches where the data does.

    Args:
        units: How many, up to 2,048.
        links, epochs, sigma, subsample: As for `rules.DynamicGraph`.
        metric, missing, init, standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        edges: `(E, 2)`: the links, which `lattice` holds as a `Graph`.

    Example:
        >>> import torch
        >>> star = (torch.linspace(0, 1, 100)[:, None, None] * torch.eye(3)).flatten(0, 1)
        >>> DynamicSOM(13).fit(star).edges.flatten().bincount().max().item()
        3
    """

    edges: Tensor
    structural = "units", "metric"

    def __init__(
        self,
        units: int,
        links: Literal["tree", "hebbian"] = "tree",
        *,
        epochs: int = 20,
        sigma: Schedule | None = None,
        metric: Metric = "euclidean",
        missing: bool = False,
        init: ArrayLike = "sample",
        subsample: bool = True,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        rule = rules.DynamicGraph(links=links, epochs=epochs, sigma=sigma, subsample=subsample)
        lattice, geometry = Grid(checks.count("units", units)), as_geometry(metric, missing)
        super().__init__(
            lattice,
            geometry,
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )

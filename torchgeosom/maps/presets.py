"""Named maps. Each builds a lattice, a geometry and a rule from flat settings."""

import inspect
from typing import Any, ClassVar

from .. import checks, rules
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..geometry.metrics import Metric, as_geometry, metric_name
from ..lattice import Grid, Lattice, Neighborhood, Periodic, Shape, Topology
from ..rules.schedules import Schedule
from ..tables.encoder import FeatureWeight
from .map import Map


class Preset(Map):
    """A map whose constructor takes the settings of all its parts. Each can be read as an attribute."""

    structural: ClassVar[tuple[str, ...]] = "shape", "topology", "periodic", "metric"

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "seed" not in vars(self) or name not in (settings := self.settings()):
                raise
            return settings[name]

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, read back from the parts. One that no part uses has its default."""
        geometry, of_rule = self.geometry, self.rule.settings()
        known = (
            super().settings()
            | lattice_settings(self._lattice)
            | {"units": len(self._lattice)}
            | {"metric": metric_name(geometry) or geometry, "missing": geometry.missing}
            | {"mode": "online" if isinstance(self.rule, rules.Online | rules.GeodesicOnline) else "batch"}
            | of_rule
        )
        settings: dict[str, Any] = {}
        for name, parameter in inspect.signature(type(self)).parameters.items():
            for_the_rule = parameter.kind is parameter.VAR_KEYWORD
            settings |= of_rule if for_the_rule else {name: known.get(name, parameter.default)}
        return settings


def as_lattice(
    shape: Shape | Lattice, topology: Topology, periodic: Periodic, neighborhood: Neighborhood
) -> Lattice:
    if not isinstance(shape, Lattice):
        return Grid(shape, topology, periodic, neighborhood)
    if topology != "rect" or periodic is not False:
        raise ValueError("topology and periodic have no meaning when the shape is a lattice")
    return shape if neighborhood == "gaussian" else shape.with_neighborhood(neighborhood)


def lattice_settings(lattice: Lattice) -> dict[str, Any]:
    """The arguments from which `as_lattice` builds an equal lattice."""
    if type(lattice) is Grid:
        return lattice.settings()
    return {"shape": lattice, "topology": "rect", "periodic": False, "neighborhood": lattice.neighborhood}


def refuse_unused(mode: str, **settings: Any) -> None:
    """Raise for a setting that was given, but belongs to the other mode."""
    for name, value in settings.items():
        if value is not None and value is not False:
            raise ValueError(f"{name} has no meaning with mode={mode!r}")


class SOM(Preset):
    """The self-organizing map of [Kohonen (2001)](https://doi.org/10.1007/978-3-642-56927-2).

    In batch mode, each epoch sets `w_i = sum_n h(i, c_n) x_n / sum_n h(i, c_n)`, where `c_n` is the
    best-matching unit (BMU) of the row `x_n`, and h is the neighbourhood function. Online, each row in turn
    moves the units by `w_i += learning_rate * h(i, c) * (x - w_i)`. See `rules.Batch` and `rules.Online`.

    Args:
        shape: The length of a chain, `(rows, columns)`, or a lattice such as `lattice.Sphere(162)`.
        mode: `"batch"` or `"online"`.
        epochs: The length of the schedule.
        sigma: The neighbourhood's standard deviation in lattice steps, first and last. By default it falls
            from a quarter of the longer side to 1, or to an eighth of that side if that is less.
        learning_rate: Online only. First and last: 0.5 to 0.01.
        frequency_sensitive: Online only. The BMU minimises its distance times its wins.
        narrowing: Online only. A unit that wins more than its share has a narrower neighbourhood.
        topology: `"rect"` or `"hex"`.
        periodic: True for a ring or a torus; `(False, True)` or `(True, False)` for a cylinder.
        neighborhood: `"gaussian"`, `"cut_gaussian"`, `"bubble"` or `"triangular"`.
        metric: `"euclidean"`, `"cosine"`, `"correlation"`, `"manhattan"`, `"dtw"` or `"learning"`;
            a geometry; or a function from rows `(N, D)` and units `(K, D)` to distances `(N, K)`.
        missing: Take NaN for a missing value, which neither picks a BMU nor moves a unit.
        init: `"pca"`, `"sample"`, or the units themselves, `(K, D)`.
        subsample: Let an epoch read only as many rows as its neighbourhood needs. False is the textbook rule.
        standardize: Give each column a variance of 1. `weight` and `init` are then in those coordinates.
            By default a data frame is standardized, and an array is not; `Map` has the exceptions.
        feature_weight: What each column is multiplied by after that: `(D,)`, or a dict by the columns' names.
        seed: Seeds `fit`. None is a new seed each time.

    Example:
        >>> som = SOM(3, sigma=0).fit([[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]])
        >>> som.weight.flatten().tolist(), som.predict([[9.0]]).tolist()
        ([0.5, 10.5, 20.5], [1])
    """

    def __init__(
        self,
        shape: Shape | Lattice,
        *,
        mode: Mode = "batch",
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
        seed: int | None = 0,
    ) -> None:
        shared: dict[str, Any] = {"epochs": epochs, "sigma": sigma, "subsample": subsample}
        online: dict[str, Any] = {
            "learning_rate": learning_rate,
            "frequency_sensitive": frequency_sensitive,
            "narrowing": narrowing,
        }
        if checks.choice("mode", mode, "batch", "online") == "batch":
            refuse_unused(mode, **online)
        rule = rules.Batch(**shared) if mode == "batch" else rules.Online(**shared, **online)
        lattice = as_lattice(shape, topology, periodic, neighborhood)
        super().__init__(
            lattice,
            as_geometry(metric, missing),
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )


class MedianSOM(Preset):
    """A map whose units are medians of their cells, which outliers barely move.

    Each unit is `blend * marginal median + (1 - blend) * vector median` of its rows. This is the OVMMSOM of
    Sánchez Huertas et al. (2013, section IV). `blend=1` is MMSOM (section III-C), and `blend=0` is VMSOM
    (section III-D).

    Args:
        blend, norm, mode, warmup, sigma, subsample: As for `rules.Median`.
        epochs: The most passes of the median rule: 20, or 2 online.
        missing: Take NaN for a missing value. This needs `blend=1`, since a vector median is a whole row.
        shape, topology, periodic, neighborhood, metric, init: As for `SOM`.
        standardize, feature_weight, seed: As for `SOM`.

    Example:
        >>> MedianSOM(1, blend=1).fit([[1.0], [2.0], [3.0], [1000.0]]).weight.tolist()
        [[2.5]]
    """

    def __init__(
        self,
        shape: Shape | Lattice,
        blend: float = 0.35,
        norm: int = 1,
        *,
        mode: Mode = "batch",
        epochs: int | None = None,
        warmup: int = 10,
        sigma: Schedule | None = None,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Metric = "euclidean",
        missing: bool = False,
        init: ArrayLike = "pca",
        subsample: bool = True,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        if epochs is None:
            epochs = 2 if mode == "online" else 20
        rule = rules.Median(
            blend=blend, norm=norm, mode=mode, epochs=epochs, warmup=warmup, sigma=sigma, subsample=subsample
        )
        lattice = as_lattice(shape, topology, periodic, neighborhood)
        super().__init__(
            lattice,
            as_geometry(metric, missing),
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )

"""The preset whose units compete, and move, along geodesics."""

import math
from dataclasses import fields
from typing import Any, Literal

from .. import checks, rules
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import Diffusion, Geodesic, GeodesicGraph, Geometry, SmoothParzen
from ..geometry.geodesic.graph import MAX_VERTICES
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..tables.encoder import FeatureWeight
from .presets import Preset, as_lattice, refuse_unused

_GRAPH_SETTINGS = "vertices", "neighbors", "steps"  # Both estimators take these.
_DENSITY_SETTINGS = "cost", "beta", "samples", "entries", "alpha", "gamma"
# With more features, each vertex's Gaussian has too few rows, and is slow to evaluate.
_DENSITY_FEATURES = 16
_RULES: dict[str, type[rules.Rule]] = {"batch": rules.Medoid, "online": rules.GeodesicOnline}


class GeodesicSOM(Preset):
    """A self-organizing map whose distances are shortest paths through the data's density.

    A path's length is the integral of `density^(-beta) ds`, so a row's best-matching unit is the one that it
    can reach through dense data (Díaz Ramos 2010, chapter 3).

    Args:
        mode: `"batch"` is `rules.Medoid` on `geometry.Geodesic("kmeans")`. Its graph has 4 vertices per
            unit up to 1,024 vertices, and then 1.5 per unit. `"online"` is the thesis's algorithm:
            `rules.GeodesicOnline` on `geometry.Geodesic("parzen")`.
        estimator: `"density"` uses the geometry that `mode` names, and `"diffusion"` uses
            `geometry.Diffusion`. `"auto"` chooses diffusion in batch mode if there are over 16 features,
            unless a setting of the density is given.
        metric: It must be `"euclidean"`, since the density is estimated from Euclidean distances.
        missing: It must be False, since a row with a missing value has no density.
        init: `"pca"`, `"sample"` or the units, `(K, D)`. By default, vertices that the rule chooses.
        subsample: False estimates the density from every row.
        shape, topology, periodic, neighborhood, standardize, feature_weight, seed: As for `SOM`.
        settings: Further arguments of the geometry, such as `beta` and `vertices`, and of the rule, such as
            `epochs` and `sigma`. None stands for the default.

    Example:
        >>> import torch
        >>> angle = torch.linspace(0, 2 * torch.pi, 400)
        >>> ring = torch.stack([angle.cos(), angle.sin()], 1)
        >>> labels = GeodesicSOM(2).fit_predict(torch.cat([ring, 2 * ring]))
        >>> len(labels[:400].unique()), len(labels[400:].unique()), len(labels.unique())
        (1, 1, 2)
    """

    structural = "shape", "topology", "periodic", "cost"

    def __init__(
        self,
        shape: Shape | Lattice,
        *,
        mode: Mode = "batch",
        estimator: Literal["auto", "density", "diffusion"] = "auto",
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Literal["euclidean"] = "euclidean",
        missing: Literal[False] = False,
        init: ArrayLike | None = None,
        subsample: bool = True,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
        **settings: Any,
    ) -> None:
        lattice = as_lattice(shape, topology, periodic, neighborhood)
        count = checks.count("a geodesic map's number of units", len(lattice), maximum=MAX_VERTICES)
        if metric != "euclidean":
            raise ValueError(f"metric={metric!r} has no meaning for a geodesic map, whose metric is learnt")
        if missing:
            raise ValueError(
                "missing=True has no meaning for a geodesic map: fill in the values with SOM.impute"
            )
        given = {name: value for name, value in settings.items() if value is not None}
        of_geometry = {
            name: given.pop(name) for name in (*_GRAPH_SETTINGS, *_DENSITY_SETTINGS) if name in given
        }
        rule = _rule(checks.choice("mode", mode, *_RULES), given)
        checks.choice("estimator", estimator, "auto", "density", "diffusion")
        needs_density = [name for name in _DENSITY_SETTINGS if name in of_geometry]
        needs_density += ["online mode"] if mode == "online" else []
        if estimator == "diffusion" and needs_density:
            raise ValueError(f"{needs_density[0]} has no meaning with estimator='diffusion'")
        self._estimator = "density" if needs_density else estimator
        self._geometry_settings: dict[str, Any] = of_geometry | {"subsample": subsample}
        if mode == "online":
            geometry: Geometry = Geodesic("parzen", **self._geometry_settings)
        else:
            geometry = self._batch_geometry(count, diffusion=estimator == "diffusion")
        super().__init__(
            lattice,
            geometry,
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )

    @property
    def graph(self) -> GeodesicGraph:
        """The geodesics between any points, which are given in the units of the training rows."""
        assert isinstance(self.geometry, Geodesic | Diffusion)
        return self.geometry.graph.in_units_of(self.encoder)

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        if not isinstance(self.geometry, Geodesic):
            raise RuntimeError("this map measures by diffusion, and has no density: pass estimator='density'")
        return self.geometry.density

    def settings(self) -> dict[str, Any]:
        estimator = "diffusion" if isinstance(self.geometry, Diffusion) else "density"
        of_geometry = dict.fromkeys(_DENSITY_SETTINGS) | self.geometry.settings()
        return super().settings() | of_geometry | {"metric": "euclidean", "estimator": estimator}

    def _batch_geometry(self, units: int, diffusion: bool) -> Geometry:
        settings = dict(self._geometry_settings)
        if not diffusion or units > 125:
            settings.setdefault("vertices", max(192, min(4 * units, 1024), min(3 * units // 2, 4096), units))
        if not diffusion and units > 256:  # Nearly every row then lies at a border, and needs its integrals.
            settings = {"entries": 2, "steps": 2} | settings
        if diffusion:  # A walk must reach across a unit's share of the graph.
            settings.setdefault("steps", 2 ** max(4, round(math.log2(1600 / units))))
        return (Diffusion if diffusion else Geodesic)(**settings)

    def _choose_estimator(self, diffusion: bool) -> None:
        """Resolve `estimator="auto"`, once the number of features or a saved state is known."""
        if self._estimator == "auto" and diffusion != isinstance(self.geometry, Diffusion):
            geometry = self._batch_geometry(len(self._lattice), diffusion)
            self.geometry = geometry.to(self.weight).train(self.training)

    def _reset(self, data: Samples) -> Random:
        self._choose_estimator(diffusion=data.features > _DENSITY_FEATURES)
        return super()._reset(data)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._choose_estimator(diffusion=prefix + "geometry.table" in state_dict)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _rule(mode: str, settings: dict[str, Any]) -> rules.Rule:
    """The rule of a mode. A setting of the other mode's rule is refused."""
    names = {name: {field.name for field in fields(kind)} for name, kind in _RULES.items()}
    if unknown := set(settings).difference(*names.values()):
        raise TypeError(f"GeodesicSOM got an unexpected keyword argument {unknown.pop()!r}")
    refuse_unused(mode, **{name: value for name, value in settings.items() if name not in names[mode]})
    return _RULES[mode](**{name: value for name, value in settings.items() if name in names[mode]})

"""The preset whose units compete, and move, along geodesics."""

import math
from typing import Any, Literal

from .. import checks, rules
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import Diffusion, Geodesic, GeodesicGraph, Geometry, SmoothParzen
from ..geometry.graph import MAX_VERTICES
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from .presets import Preset, as_lattice, refuse_unused

_GEOMETRY_SETTINGS = "cost", "beta", "vertices", "samples", "neighbors", "entries", "steps", "alpha", "gamma"
_DENSITY_SETTINGS = "cost", "beta", "samples", "entries", "alpha", "gamma"
_DENSITY_FEATURES = 16  # with more, a Gaussian for each vertex has too few rows, and is slow to evaluate
_THESIS_RULE: dict[str, Any] = {"schedule": "two-phase", "epochs": 2, "present": "vertices"}
_RULE_SETTINGS = {
    "batch": ("epochs", "sigma", "power", "exchanges"),
    "online": (
        "epochs",
        "sigma",
        "learning_rate",
        "present",
        "tolerance",
        "frequency_sensitive",
        "narrowing",
    ),
}


class GeodesicSOM(Preset):
    """A self-organizing map whose distances are shortest paths through the data's density (Díaz Ramos 2010).

    Args:
        mode: `"batch"` is `rules.Medoid` on `geometry.Geodesic("kmeans")`, with 4 vertices per unit, from 192
            to 4,096. `"online"` is the thesis's: two epochs of `rules.Online`, two-phase, presenting the
            vertices of `geometry.Geodesic("parzen")`.
        estimator: `"density"` is those geometries, and `"diffusion"` is `geometry.Diffusion`. `"auto"` takes
            diffusion in batch mode for over 16 features, unless a setting of the density is given.
        metric: `"euclidean"` only: the density is one of straight-line distances.
        missing: False only: a row with a missing value has no density.
        init: `"pca"`, `"sample"` or the units, `(K, D)`. By default, vertices that the rule chooses.
        subsample: False estimates the density from every row.
        shape, topology, periodic, neighborhood, standardize, seed: As for `SOM`.
        settings: Those of that geometry, such as `beta` and `vertices`, and of that rule, such as `epochs`
            and `sigma`. None stands for the default.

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
        if unknown := settings.keys() - {
            *_GEOMETRY_SETTINGS,
            *_RULE_SETTINGS["batch"],
            *_RULE_SETTINGS["online"],
        }:
            raise TypeError(f"GeodesicSOM got an unexpected keyword argument {unknown.pop()!r}")
        given = {name: value for name, value in settings.items() if value is not None}
        own = (*_GEOMETRY_SETTINGS, *_RULE_SETTINGS[checks.choice("mode", mode, *_RULE_SETTINGS)])
        refuse_unused(mode, **{name: value for name, value in given.items() if name not in own})
        checks.choice("estimator", estimator, "auto", "density", "diffusion")
        of_density = [name for name in _DENSITY_SETTINGS if name in given]
        if estimator == "diffusion" and (of_density or mode == "online"):
            raise ValueError(f"{[*of_density, 'online mode'][0]} has no meaning with estimator='diffusion'")
        self._estimator = "density" if of_density or mode == "online" else estimator
        self._given: dict[str, Any] = {name: given[name] for name in own if name in given} | {
            "subsample": subsample
        }
        self._mode = mode
        super().__init__(
            lattice,
            *self._parts(count, estimator == "diffusion"),
            init=init,
            standardize=standardize,
            seed=seed,
        )

    @property
    def graph(self) -> GeodesicGraph:
        """The fitted graph, which answers queries about any points."""
        return self._geodesic.graph

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        return self._geodesic.density

    @property
    def _geodesic(self) -> Geodesic:
        if not isinstance(self.geometry, Geodesic):
            raise RuntimeError("this map measures by diffusion, and has no density: pass estimator='density'")
        return self.geometry

    def settings(self) -> dict[str, Any]:
        flat = self._flat_settings()
        names = (*_GEOMETRY_SETTINGS, *_RULE_SETTINGS[self._mode])
        return super().settings() | {name: flat.get(name) for name in names}

    def _parts(self, units: int, diffusion: bool) -> tuple[Geometry, rules.Rule]:
        of_rule = {name: value for name, value in self._given.items() if name in _RULE_SETTINGS[self._mode]}
        of_geometry = {name: value for name, value in self._given.items() if name not in of_rule}
        if self._mode == "online":
            return Geodesic("parzen", **of_geometry), rules.Online(**_THESIS_RULE | of_rule)
        if not diffusion or units > 125:
            of_geometry.setdefault("vertices", max(192, min(4 * units, 4096), units))
        if diffusion:  # a walk must reach across a unit's share of the graph
            of_geometry.setdefault("steps", 2 ** max(4, round(math.log2(1600 / units))))
        return (Diffusion if diffusion else Geodesic)(**of_geometry), rules.Medoid(**of_rule)

    def _use_diffusion(self, diffusion: bool) -> None:
        if self._estimator == "auto" and diffusion != isinstance(self.geometry, Diffusion):
            geometry, rule = self._parts(len(self._lattice), diffusion)
            self.geometry = geometry.to(self.weight).train(self.training)
            self.rule = rule.configure(self._lattice, geometry)

    def _reset(self, data: Samples) -> Random:
        self._use_diffusion(data.features > _DENSITY_FEATURES)
        return super()._reset(data)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._use_diffusion(prefix + "geometry.table" in state_dict)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _flat_settings(self) -> dict[str, Any]:
        estimator = "diffusion" if isinstance(self.geometry, Diffusion) else "density"
        return (
            super()._flat_settings()
            | self.geometry.settings()
            | {"metric": "euclidean", "estimator": estimator}
        )

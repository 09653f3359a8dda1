"""The preset whose units compete, and move, along geodesics."""

from typing import Any, Literal

from .. import checks, rules
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..geometry import Geodesic, GeodesicGraph, SmoothParzen
from ..geometry.graph import MAX_VERTICES
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from .presets import Preset, as_lattice, refuse_unused

_GEOMETRY_SETTINGS = "cost", "beta", "vertices", "samples", "neighbors", "entries", "steps", "alpha", "gamma"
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
        metric: `"euclidean"` only: the density is one of straight-line distances.
        missing: False only: a row with a missing value has no density.
        init: `"pca"`, `"sample"` or the units, `(K, D)`. By default, vertices that the rule chooses.
        subsample: False estimates the density from every row.
        shape, topology, periodic, neighborhood, seed: As for `SOM`.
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

    geometry: Geodesic
    structural = "shape", "topology", "periodic", "cost"

    def __init__(
        self,
        shape: Shape | Lattice,
        *,
        mode: Mode = "batch",
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Literal["euclidean"] = "euclidean",
        missing: Literal[False] = False,
        init: ArrayLike | None = None,
        subsample: bool = True,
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

        def take(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: settings.pop(name) for name in names if settings.get(name) is not None}

        of_geometry, of_rule = (
            take(_GEOMETRY_SETTINGS),
            take(_RULE_SETTINGS[checks.choice("mode", mode, *_RULE_SETTINGS)]),
        )
        refuse_unused(mode, **settings)
        rule: rules.Rule
        if mode == "batch":
            of_geometry.setdefault("vertices", max(192, min(4 * count, 4096), count))
            geometry, rule = Geodesic("kmeans", subsample=subsample, **of_geometry), rules.Medoid(**of_rule)
        else:
            geometry = Geodesic("parzen", subsample=subsample, **of_geometry)
            rule = rules.Online(**_THESIS_RULE | of_rule)
        super().__init__(lattice, geometry, rule, init=init, seed=seed)

    @property
    def graph(self) -> GeodesicGraph:
        """The fitted graph, which answers queries about any points."""
        return self.geometry.graph

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        return self.geometry.density

    def settings(self) -> dict[str, Any]:
        flat = self._flat_settings()
        return super().settings() | {
            name: flat[name] for name in (*_GEOMETRY_SETTINGS, *_RULE_SETTINGS[flat["mode"]])
        }

    def _flat_settings(self) -> dict[str, Any]:
        return super()._flat_settings() | self.geometry.settings() | {"metric": "euclidean"}

"""Dynamic graphs: the batch rule on a lattice that is learnt with the units."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from .. import checks
from ..geometry import Geometry
from ..geometry.neighbors import hebbian_edges
from ..lattice import Lattice
from ..ops.linkage import spanning_tree
from .base import MapState
from .links import Relinking, refuse_structure

MAX_UNITS = 2048  # Each epoch finds all shortest paths in the lattice, which takes cubic time.


@dataclass(kw_only=True)
class DynamicGraph(Relinking):
    """After each batch epoch, rebuild the lattice from the units (after López-Rubio et al. 2002).

    Args:
        links: `"tree"`, the units' minimum spanning tree; or `"hebbian"`, which adds a link between the two
            nearest units of each row, and so can hold loops and surfaces.
        sigma: The neighbourhood's width in links, first and last. By default it falls from 1.5 to 0.3, or
            from 1 with `"hebbian"`.
        subsample: As for `Batch`.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(6), geometry.Euclidean(), DynamicGraph())
        >>> len(som.fit(torch.rand(100, 2)).edges)
        5
    """

    epochs: int = 20
    links: Literal["tree", "hebbian"] = "tree"

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        refuse_structure(lattice, self)
        checks.count("units", len(lattice), maximum=MAX_UNITS)
        first = 1.5 if checks.choice("links", self.links, "tree", "hebbian") == "tree" else 1.0
        return Relinking.configure(
            replace(self, sigma=(first, 0.3)) if self.sigma is None else self, lattice, geometry
        )

    def _edges(self, som: MapState, x: Tensor) -> Tensor:
        edges = spanning_tree(som.geometry.distances(som.weight, som.weight))
        if self.links == "tree":
            return edges
        return torch.cat([edges, hebbian_edges(som.geometry, som.weight, x)]).unique(dim=0)

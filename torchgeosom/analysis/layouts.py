"""Other ways to draw a map's units: by their distances, or as their spanning tree."""

import copy
from collections import deque

import torch
from torch import Tensor

from .. import checks
from ..lattice import Graph
from ..lattice.graph import PlacedGraph
from ..maps.codebook import Codebook
from ..ops.linkage import spanning_tree
from ..ops.perspective import perspective_steps
from ..ops.sync import CPU

MAX_UNITS = 2048  # each step visits all pairs


class TorusGraph(PlacedGraph):
    """A graph whose units have given places on a torus, `(K, 2)` in [0, 1), which is cut open to be drawn."""

    def layout(self) -> Tensor:
        return self.places * (1.2 * self.units**0.5)

    def drawn_links(self) -> Tensor:
        first, second = self.places[self.edges].unbind(1)
        return self.edges[((first - second).abs() < 0.5).all(1)]


@torch.no_grad()
def perspective(som: Codebook, rigidity: float = 0.0, steps: int = 300) -> Tensor:
    """The relational perspective map (Li 2004) of a map's units: `(K, 2)` places on the unit torus.

    Two units repel with the force `D / d^(1 + rigidity)`, where D is their distance in the map's geometry
    and d their distance on the torus. To be drawn, the torus is cut open along the lines that separate the
    fewest near units.

    Args:
        som: A fitted map of up to 2,048 units.
        rigidity: From -0.9 to 2. A higher one keeps more of the local order, and less of the global.
        steps: The number of steps of gradient descent.

    Example:
        >>> from torchgeosom import SOM
        >>> perspective(SOM((3, 3)).fit(torch.rand(100, 3))).shape
        torch.Size([9, 2])
    """
    som._require_fit(som.weight)
    checks.count("the number of units", len(som.weight), maximum=MAX_UNITS)
    rigidity = checks.number("rigidity", rigidity, low=-0.9, high=2)
    steps = checks.count("steps", steps)
    distances = som.geometry.distances(som.weight, som.weight).double().nan_to_num(posinf=1e30)
    # A geodesic across a void can be many orders of magnitude longer than the rest.
    distances = distances.minimum(distances.T).clamp_(max=10 * distances.median() + 1e-300)
    descent = perspective_steps(distances / distances.amax().clamp(min=1e-300), rigidity, steps)
    places, _ = deque(descent, maxlen=1).pop()
    stretch = distances.where(distances > 0, torch.inf) ** -2
    cuts = torch.arange(32, device=som.device) / 32
    parted = [
        (stretch * ((moved[:, :, None] - moved[:, None]).abs() > 0.5)).sum((1, 2))
        for moved in (places.T - cuts[:, None, None]) % 1
    ]
    return ((places - cuts[torch.stack(parted).argmin(0)]) % 1).to(som.weight.dtype)


def in_perspective(som: Codebook, rigidity: float = 0.0) -> Codebook:
    """A copy of a map that the plots draw with its units at the places that `perspective` gives.

    Example:
        >>> from torchgeosom import SOM, analysis
        >>> ax = analysis.plot_u_matrix(in_perspective(SOM((3, 3)).fit(torch.rand(100, 3))))
    """
    places = perspective(som, rigidity)
    return _with_lattice(som, TorusGraph(som.lattice.links(CPU), places))


@torch.no_grad()
def as_tree(som: Codebook) -> Codebook:
    """A copy of a map that the plots draw as its minimum spanning tree.

    This is the view of FlowSOM ([Van Gassen et al. 2015](https://doi.org/10.1002/cyto.a.22625)).

    Example:
        >>> from torchgeosom import SOM
        >>> len(as_tree(SOM((3, 3)).fit(torch.rand(100, 3))).lattice.edges)
        8
    """
    som._require_fit(som.weight)
    return _with_lattice(
        som, Graph(spanning_tree(som.geometry.distances(som.weight, som.weight)), len(som.weight))
    )


def _with_lattice(som: Codebook, lattice: Graph) -> Codebook:
    view = Codebook(lattice, copy.deepcopy(som.geometry)).to(som.device)
    view.weight, view.labels = som.weight.detach().clone(), som.labels.clone()
    view.regression = som.regression
    view.encoder, view.class_names = som.encoder, som.class_names
    return view

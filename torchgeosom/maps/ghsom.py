"""The preset that is a tree of maps."""

import torch
from torch import Tensor

from .. import rules
from ..data.arrays import ArrayLike
from ..geometry.metrics import Metric, as_geometry
from ..lattice import Grid
from ..rules.hierarchical import leaves
from ..tables.encoder import FeatureWeight
from .presets import Preset


class GHSOM(Preset):
    """The growing hierarchical SOM (Dittenbach, Merkl and Rauber 2000): a tree of small maps.

    Its units are the leaves of the tree, and `predict` gives a row's nearest leaf. The tree is grown on a
    sample of 16,384 rows.

    Args:
        tau1, tau2, epochs: As for `rules.Hierarchical`. A lower `tau1` gives wider maps, and a lower `tau2`
            more levels.
        metric, standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        nodes: `(M, D)`: the units of all levels, the root first.
        tree: `(M, 5)`: each node's parent, its row and column in its map, and that map's rows and columns.

    Example:
        >>> corners = torch.tensor([[0.0, 0], [0, 2], [3, 0], [3, 2]])
        >>> x = (10 * corners[:, None] + corners).flatten(0, 1).repeat(10, 1)
        >>> ghsom = GHSOM().fit(x)
        >>> len(ghsom.weight), ghsom.path(x).shape
        (16, torch.Size([160, 2]))
    """

    nodes: Tensor
    tree: Tensor
    structural = ("metric",)

    def __init__(
        self,
        tau1: float = 0.1,
        tau2: float = 0.01,
        *,
        epochs: int = 8,
        metric: Metric = "euclidean",
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        rule = rules.Hierarchical(tau1=tau1, tau2=tau2, epochs=epochs)
        super().__init__(
            Grid(1),
            as_geometry(metric),
            rule,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )

    def path(self, x: ArrayLike) -> Tensor:
        """The nodes from the top map down to each row's leaf, `(*, depth)` int64, padded with -1.

        A column is thus a clustering, and the first is the coarsest.
        """
        leaf, parent = self.predict(x), self.tree[:, 0]
        upward = [leaves(self.tree)]
        while (above := parent[upward[-1]].clamp(min=0)).any():
            upward.append(above)
        table = torch.stack(upward, 1)  # each leaf and its ancestors, then zeros
        place = (table > 0).sum(1, keepdim=True) - 1 - torch.arange(len(upward), device=self.device)
        return table.gather(1, place.clamp(min=0)).where(place >= 0, -1)[leaf]

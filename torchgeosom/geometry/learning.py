"""The learning metric of Kaski, Sinkkonen and Peltonen (2001): distance from class labels."""

import math
from itertools import cycle

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples, Subset
from ..data.sampling import sample_indices
from ..ops.search.euclidean import Search
from ..ops.statistics import principal_axes
from ..ops.sync import nonzero_without_sync
from ..saving import empty
from .base import Geometry, Query

_ROWS = 8192  # The classifier is fitted on this many rows.
_HIDDEN, _STEPS, _BATCH, _RATE = 64, 300, 512, 0.02
# The group lasso on each column's weights is this over sqrt(rows). More drops noise, but also weak signal.
_PENALTY = 0.1
_AXES = 32  # This many principal axes of the mean Fisher information are kept.


class LearningMetric(Geometry):
    """Distance by the Fisher information of `p(class | x)` (Kaski, Sinkkonen and Peltonen 2001).

    `fit(x, labels=y)` estimates `p` by a network with one hidden layer. The distance between two rows is the
    shortest Fisher length between their class distributions, `2 arccos sum_c sqrt(p(c | x) p(c | w))`. That
    is 0 within a class, so a second term is added in quadrature: the Euclidean distance along the directions
    in which the class changes anywhere in the data. A column that says nothing about the class affects
    neither term, and the columns' scales do not matter. A centre is a mean.

    Args:
        locality: The size of the second term for a typical pair of rows. The first term is at most pi.

    Example:
        >>> from torchgeosom import SOM
        >>> x = torch.rand(200, 3)
        >>> som = SOM(4, metric=LearningMetric()).fit(x, labels=x[:, 0] > 0.5)
        >>> som.classify([[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]).tolist()
        [0, 1]
    """

    centre: Tensor
    scale: Tensor
    hidden: Tensor  # (D + 1, H)
    output: Tensor  # (H + D + 1, C): from the hidden layer, and straight from the input
    axes: Tensor

    def __init__(self, locality: float = 1.0) -> None:
        super().__init__(missing=False)
        self.locality = checks.number("locality", locality)
        self._buffers.update({name: empty() for name in ("centre", "scale", "hidden", "output", "axes")})

    def fit(self, data: Samples, random: Random) -> None:
        """Without labels, as when a run resumes, what was learnt before is kept."""
        if "classes" not in data.side:
            if len(self.centre) != data.features:
                raise ValueError("a learning metric needs the rows' classes: call fit(x, labels=y)")
            return
        random, all_classes = random.fork("classes"), data.side["classes"].whole()[:, 0].long()
        (known,) = torch.where(all_classes >= 0)
        data = Subset(data, known, None if data.weight is None else data.weight[known])
        index = sample_indices(data, _ROWS, random)[random.on_cpu().permutation(_ROWS)]
        x, classes = data.take(index), data.side["classes"].take(index)[:, 0].long()
        scale, centre = torch.std_mean(x.double(), 0)
        self.centre, self.scale = centre.to(x.dtype), scale.where(scale > 0, 1).to(x.dtype)
        z = self._standardized(x).to(x.dtype)
        self.hidden = random.normal(z.shape[1], _HIDDEN, dtype=z.dtype) / math.sqrt(z.shape[1])
        self.output = z.new_zeros(_HIDDEN + z.shape[1], int(all_classes.max()) + 1)
        with torch.enable_grad():
            self._train(z, classes, _PENALTY / math.sqrt(min(_ROWS, data.weighted_rows)))
            self.axes = self._fisher_axes(z[:2048], random)

    def probabilities(self, x: Tensor) -> Tensor:
        """`p(class | x)` for rows `(N, D)`, as `(N, C)` in float64, with the classes in ascending order."""
        return self._probabilities(self._standardized(x))

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        chords, straight = (
            torch.cdist(a, b) for a, b in zip(self._embed(x), self._embed(units), strict=True)
        )
        return _length(chords, straight).to(units.dtype)

    def _search(self, units: Tensor, k: int) -> Query:
        """A chord is a little shorter than its arc, so a Euclidean search bounds each length from below."""
        by_table = super()._search(units, k)
        if k > 1 or len(units) == 1:
            return by_table
        unit_roots, unit_coordinates = self._embed(units)
        points = torch.cat([2 * unit_roots, unit_coordinates], 1)
        bounds = Search(points.to(units.dtype), 2)

        def search(x: Tensor) -> Tensor:
            roots, coordinates = self._embed(x)
            embedded = torch.cat([2 * roots, coordinates], 1)
            first, second = bounds(embedded.to(x.dtype)).T
            chords, straight = (roots - unit_roots[first]).norm(dim=1), coordinates - unit_coordinates[first]
            beaten = _length(chords, straight.norm(dim=1)) >= (embedded - points[second]).norm(dim=1)
            unsure = nonzero_without_sync(beaten)
            return first[:, None].index_put((unsure,), by_table(x[unsure]))

        return search

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        chords, straight = (
            (a - b).norm(dim=1) for a, b in zip(self._embed(x), self._embed(units), strict=True)
        )
        return _length(chords, straight).to(units.dtype)

    def _standardized(self, x: Tensor) -> Tensor:
        """In float64, with a last column of ones."""
        z = (x.double() - self.centre) / self.scale
        return torch.cat([z, torch.ones_like(z[:, :1])], 1)

    def _probabilities(self, z: Tensor) -> Tensor:
        return _logits(z, self.hidden.double(), self.output.double()).softmax(1)

    def _embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The roots of the class probabilities, which lie on a sphere; and the second term's coordinates."""
        z = self._standardized(x)
        return self._probabilities(z).clamp(min=1e-30).sqrt(), z @ (self.locality * self.axes.double())

    def _train(self, z: Tensor, classes: Tensor, penalty: float) -> None:
        hidden, output = (weights.clone().requires_grad_() for weights in (self.hidden, self.output))
        optimizer = torch.optim.Adam([hidden, output])
        for step, (rows, targets) in zip(
            range(_STEPS), cycle(zip(z.split(_BATCH), classes.split(_BATCH), strict=True))
        ):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            groups = torch.cat([hidden[:-1], output[_HIDDEN:-1]], 1).norm(dim=1).sum()  # the group lasso
            loss = cross_entropy(_logits(rows, hidden, output), targets)
            optimizer.zero_grad()
            (loss + penalty * (groups + 0.1 * output[:_HIDDEN].square().sum())).backward()
            optimizer.step()
        self.hidden, self.output = hidden.detach(), output.detach()

    def _fisher_axes(self, z: Tensor, random: Random) -> Tensor:
        """`A` such that `A A^T` is the mean Fisher information, scaled so that typical rows lie 1 apart."""
        z = z.clone().requires_grad_()
        log_p = _logits(z, self.hidden, self.output).log_softmax(1)
        drawn = random.choice(log_p.detach().exp(), 1) == torch.arange(log_p.shape[1], device=z.device)
        (gradients,) = torch.autograd.grad((log_p * drawn).sum(), z)
        gradients[:, -1] = 0
        sketch = random.normal(z.shape[1], _AXES, dtype=z.dtype) if z.shape[1] > _AXES else None
        variances, axes = principal_axes(gradients, sketch)
        axes = axes * variances.clamp(min=0).sqrt()
        return axes / (2 * (z.detach() @ axes).square().sum(1).mean()).sqrt().clamp(min=1e-30)


def _logits(z: Tensor, hidden: Tensor, output: Tensor) -> Tensor:
    return torch.addmm(z @ output[hidden.shape[1] :], (z @ hidden).relu(), output[: hidden.shape[1]])


def _length(chords: Tensor, straight: Tensor) -> Tensor:
    return (4 * (chords / 2).asin()).hypot(straight)

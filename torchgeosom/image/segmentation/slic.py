"""SLIC superpixels (Achanta et al. 2012), as a batch SOM whose lattice lies over the image.

The image is cut into square cells of side S, each with one unit. A pixel takes the nearest of the nine units
around it, by `|colour difference|^2 + (compactness / S)^2 |position difference|^2`. Each unit then moves to
the mean of its pixels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.randomness import Random
from ...data.samples import Samples
from ...ops.runtime import product_dtype
from ...ops.search.scores import top_k
from ...ops.sums.cells import plane_sums
from ...rules.base import MapState, Rule, Step

EPOCHS = 4
_OUT_OF_REACH = -1e30  # the score of a unit beyond the lattice's edge


@dataclass(kw_only=True)
class Slic(Rule):
    """The update rule of a map that trains on `ImageLattice.rows`, for an image of this width."""

    width: int
    cell: int
    compactness: float
    epochs: int = EPOCHS

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        colors = data.whole().T[None, :-2].unflatten(2, (-1, self.width))
        lattice = ImageLattice(colors, self.cell, self.compactness)
        som.weight = som.weight if som.fitted else lattice.initial_units[0]

        def step(epoch: int) -> None:
            som.weight = lattice.step(som.weight[None])[0]

        return step


class ImageLattice:
    """The pixels of B images, grouped by cell. Units are `(B, K, C + 2)`: a colour, then a scaled position.

    Args:
        colors: `(B, C, H, W)`, on a scale of about 100 from black to white.
        cell: The side of a cell, in pixels.
        compactness: The colour difference that costs as much as a distance of one cell.

    Attributes:
        shape: The rows and columns of cells.
        initial_units: The mean of each cell.
    """

    def __init__(self, colors: Tensor, cell: int, compactness: float) -> None:
        self.colors, self.cell, self.compactness = colors, cell, compactness
        device, (height, width) = colors.device, colors.shape[2:]
        self._sides = tall, wide = min(cell, height), min(cell, width)
        self.shape = rows, columns = -(-height // tall), -(-width // wide)
        planes = pad(pad(colors, (0, 0, 0, 0, 0, 3), value=1), (0, -width % wide, 0, -height % tall))
        cells = planes.unflatten(3, (columns, wide)).unflatten(2, (rows, tall))
        cells = cells.permute(0, 2, 4, 1, 3, 5).contiguous()
        down, across = self._positions(tall, wide)
        cells[:, :, :, -3] *= down[:, None]
        cells[:, :, :, -2] *= across
        # (cells, C + 3, pixels): the colour, the offset from the cell's centre, and 1. Padding is all zeros.
        self._pixels = cells.flatten(4).flatten(0, 2)
        centres = torch.cartesian_prod(*(torch.arange(side, device=device) for side in self.shape))
        self._centres = pad(centres * compactness, (colors.shape[1], 0))
        sums = self._pixels.sum(2).unflatten(0, (len(colors), -1))
        self.initial_units = sums[..., :-1] / sums[..., -1:] + self._centres

    def rows(self, y: Tensor | slice = slice(None), x: Tensor | slice = slice(None)) -> Tensor:
        """The first image's pixels in rows `y` and columns `x`, `(N, C + 2)`, in the units' coordinates."""
        down, across = self._positions(*self.colors.shape[2:])
        positions = torch.cartesian_prod(down[y], across[x])
        return torch.cat([self.colors[0][:, y][:, :, x].flatten(1).T, positions], 1)

    def step(self, units: Tensor) -> Tensor:
        """Move each unit to the mean of the pixels that it wins."""
        rows, columns = self.shape
        sums = plane_sums(self._pixels, self._winners(units), 9).mT.unflatten(0, units.shape[:2])
        sums[..., :-1] += sums[..., -1:] * self._centres[:, None]
        total = sums.new_zeros(len(units), rows + 2, columns + 2, sums.shape[-1])
        for neighbor, part in enumerate(sums.unflatten(1, self.shape).unbind(3)):
            y, x = divmod(neighbor, 3)
            total[:, y : y + rows, x : x + columns] += part
        total = total[:, 1:-1, 1:-1].flatten(1, 2)
        return (total[..., :-1] / total[..., -1:]).where(total[..., -1:] > 0, units)

    def labels(self, units: Tensor) -> Tensor:
        """Each pixel's best-matching unit, `(B, H, W)` int32."""
        index = torch.arange(units.shape[1], dtype=torch.int32, device=units.device)
        candidates = self._neighbors(index.expand(len(units), -1)[..., None], 0).flatten(0, 1).mT
        cells = candidates.gather(2, self._winners(units)).view(len(units), *self.shape, *self._sides)
        height, width = self.colors.shape[2:]
        return cells.transpose(2, 3).flatten(3).flatten(1, 2)[:, :height, :width]

    def _positions(self, height: int, width: int) -> list[Tensor]:
        """The scaled positions of so many rows and columns of pixels, from the centre of the first cell."""
        return [
            (torch.arange(length, device=self.colors.device) - (side - 1) / 2)
            * (self.compactness / self.cell)
            for length, side in zip((height, width), self._sides, strict=True)
        ]

    def _winners(self, units: Tensor) -> Tensor:
        """Which of the nine units around it each pixel takes, `(cells, 1, pixels)`."""
        near = (self._neighbors(units, torch.nan) - self._centres[:, None]).flatten(0, 1)
        offset = near.square().sum(2, keepdim=True).mul_(-0.5).nan_to_num_(_OUT_OF_REACH)
        dtype = product_dtype(units.dtype, units.device)
        scores = torch.bmm(torch.cat([near.nan_to_num_(0), offset], 2).to(dtype), self._pixels.to(dtype))
        return top_k(scores, 1)[1]

    def _neighbors(self, values: Tensor, beyond_edge: float) -> Tensor:
        """For the units' `values` `(B, K, F)`, those of each 3 x 3 neighbourhood: `(B, K, 9, F)`."""
        padded = pad(values.unflatten(1, self.shape), (0, 0, 1, 1, 1, 1), value=beyond_edge)
        return padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(4).flatten(1, 2).mT

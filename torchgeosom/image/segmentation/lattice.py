"""A batch SOM whose lattice lies over the image, as in SLIC (Achanta et al. 2012)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.cells import plane_sums
from ...ops.runtime import product_dtype
from ...ops.scores import top_k

_OUT_OF_REACH = -1e30  # the score of a unit beyond the lattice's edge


class ImageLattice:
    """One unit for each square cell of B images. A pixel searches its cell's unit and the eight around.

    Args:
        colors: `(B, 3, H, W)`, on a scale of about 100 from black to white.
        cell: The side of a cell, in pixels.
        compactness: The colour difference that costs as much as a distance of one cell.

    Attributes:
        units: `(B, rows, columns, 5)`: the colour, then the offset from the cell's centre in the same unit.
    """

    def __init__(self, colors: Tensor, cell: int, compactness: float) -> None:
        self.size, self._compactness = colors.shape[2:], compactness
        self.cell = tall, wide = min(cell, self.size[0]), min(cell, self.size[1])
        rows, columns = -(-self.size[0] // tall), -(-self.size[1] // wide)
        planes = pad(
            pad(colors, (0, 0, 0, 0, 0, 3), value=1), (0, -self.size[1] % wide, 0, -self.size[0] % tall)
        )
        cells = (
            planes.unflatten(3, (columns, wide))
            .unflatten(2, (rows, tall))
            .permute(0, 2, 4, 1, 3, 5)
            .contiguous()
        )
        down, across = (
            (torch.arange(side, device=colors.device) - (side - 1) / 2) * (compactness / cell)
            for side in self.cell
        )
        cells[:, :, :, 3] *= down[:, None]
        cells[:, :, :, 4] *= across
        # (cells, 6, pixels): colour, offset, and 1; padding is 0.
        self._pixels = cells.flatten(4).flatten(0, 2)
        step = torch.arange(9, device=colors.device)
        to_neighbors = torch.stack([step // 3 - 1, step % 3 - 1], 1)
        self._shifts = pad(to_neighbors * compactness, (3, 0))
        sums = self._pixels.sum(2).view(len(colors), rows, columns, 6)
        self.units = sums[..., :5] / sums[..., 5:]

    @property
    def codebook(self) -> Tensor:
        """The first image's units `(K, 5)`, with positions from the image's corner."""
        return self.units[0].flatten(0, 1) + self._origins()

    def rows(self) -> Tensor:
        """The first image's pixels `(N, 5)`, as `codebook` has the units."""
        origins = self._origins()
        pixels = self._pixels[: len(origins)].mT
        return (pixels[..., :5] + origins[:, None])[pixels[..., 5] > 0]

    def _origins(self) -> Tensor:
        sides = (torch.arange(side, device=self.units.device) for side in self.units.shape[1:3])
        return pad(torch.cartesian_prod(*sides) * self._compactness, (3, 0))

    def step(self) -> None:
        """Move each unit to the mean of the pixels that it wins."""
        sets, rows, columns, _ = self.units.shape
        sums = plane_sums(self._pixels, self._winners(), 9).mT.reshape(sets, rows, columns, 9, 6)
        sums[..., :5] -= sums[..., 5:] * self._shifts
        total = sums.new_zeros(sets, rows + 2, columns + 2, 6)
        for neighbor, part in enumerate(sums.unbind(3)):
            y, x = divmod(neighbor, 3)
            total[:, y : y + rows, x : x + columns] += part
        total = total[:, 1:-1, 1:-1]
        self.units = (total[..., :5] / total[..., 5:]).where(total[..., 5:] > 0, self.units)

    def labels(self) -> Tensor:
        """Each pixel's best-matching unit, `(B, H, W)` int32."""
        sets, rows, columns, _ = self.units.shape
        index = torch.arange(rows * columns, dtype=torch.int32, device=self.units.device)
        candidates = _neighbors(index.view(1, rows, columns, 1), 0).repeat(sets, 1, 1).mT
        cells = candidates.gather(2, self._winners()).view(sets, rows, columns, *self.cell)
        return cells.transpose(2, 3).reshape(sets, rows * self.cell[0], -1)[:, : self.size[0], : self.size[1]]

    def _winners(self) -> Tensor:
        """Which of the nine units each pixel takes, `(cells, 1, pixels)`."""
        units = _neighbors(self.units, torch.nan) + self._shifts
        offset = units.square().sum(2, keepdim=True).mul_(-0.5).nan_to_num_(_OUT_OF_REACH)
        dtype = product_dtype(units.dtype, units.device)
        return top_k(
            torch.bmm(torch.cat([units.nan_to_num_(0), offset], 2).to(dtype), self._pixels.to(dtype)), 1
        )[1]


def _neighbors(table: Tensor, beyond: float) -> Tensor:
    """From `(B, rows, columns, F)`, each cell's 3 x 3 neighbourhood: `(cells, 9, F)`."""
    windows = pad(table, (0, 0, 1, 1, 1, 1), value=beyond).unfold(1, 3, 1).unfold(2, 3, 1)
    return windows.permute(0, 1, 2, 4, 5, 3).reshape(-1, 9, table.shape[3])

"""What segmenting and quantizing share: their result, and how callbacks hear of the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..maps import Callback, Map, Progress


class PaletteImage(NamedTuple):
    """An image in few colours. For a batch, each field has a leading B."""

    indices: Tensor  # (H, W) int64: each pixel's row of the palette
    palette: Tensor  # (K, C), in the input's dtype
    image: Tensor  # (C, H, W), in the input's dtype


def paint(indices: Tensor, palette: Tensor) -> Tensor:
    """`(*, H, W)` rows of palettes `(*, K, C)`, as images `(*, C, H, W)`."""
    planes = palette.mT.contiguous()
    index = indices.flatten(-2).unsqueeze(-2).expand(*planes.shape[:-1], -1)
    return planes.gather(-1, index).unflatten(-1, indices.shape[-2:])


@dataclass
class Announcer(Callback):
    """Tells the other callbacks of the image, once the run is sure to start."""

    image: Tensor
    repaint: Callable[[Map], tuple[Tensor, Tensor]]
    callbacks: Sequence[Callback]
    luv: bool = False

    def on_fit_start(self, progress: Progress) -> None:
        progress.luv = self.luv
        for callback in self.callbacks:
            callback.on_image(self.image, self.repaint)

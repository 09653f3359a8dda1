"""What segmenting and quantizing share: their result, and how callbacks learn of the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..maps import Callback, Progress
from ..maps.codebook import Codebook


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
class ImageCallback(Callback):
    """Calls `on_image(image, repaint)` of the callbacks that have it, once the run is sure to start.

    It is itself that `repaint`: called with the map, it gives the painted image and the palette.
    """

    image: Tensor
    paint: Callable[[Codebook], PaletteImage]
    callbacks: Sequence[Callback]
    luv: bool = False  # whether the map's rows are colours in CIELUV

    def __call__(self, som: Codebook) -> tuple[Tensor, Tensor]:
        result = self.paint(som)
        return result.image, result.palette[-len(som.weight) :]

    def on_fit_start(self, progress: Progress) -> None:
        for callback in self.callbacks:
            if hasattr(callback, "on_image"):
                callback.on_image(self.image, self)

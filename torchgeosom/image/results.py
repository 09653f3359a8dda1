"""What segmenting and quantizing share: their result, and how callbacks learn of the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..maps import Callback, Progress
from ..maps.codebook import Codebook
from ..ops.runtime import empty_large
from .bands import Scene

Result = TypeVar("Result")


class PaletteImage(NamedTuple):
    """An image in few colours. For a batch, each field has a leading B."""

    indices: Tensor  # (H, W) int64: each pixel's row of the palette, or -1 if it is masked
    palette: Tensor  # (K, C), in the input's dtype
    image: Tensor  # (C, H, W), in the input's dtype


def paint(labels: Tensor, palette: Tensor) -> PaletteImage:
    """The result for integer `labels` `(*, H, W)`, which are rows of palettes `(*, K, C)`."""
    planes, device = palette.mT.contiguous(), labels.device
    indices = empty_large(labels.shape, torch.int64, device).copy_(labels)
    index = indices.flatten(-2).unsqueeze(-2).expand(*planes.shape[:-1], -1)
    image = torch.gather(planes, -1, index, out=empty_large(index.shape, palette.dtype, device))
    return PaletteImage(indices, palette, image.unflatten(-1, labels.shape[-2:]))


class LastResult(Generic[Result]):
    """A function of a map's units that keeps its last result, so a logger and its caller share the work."""

    def __init__(self, function: Callable[[Codebook], Result]) -> None:
        self._function = function
        self._units: Tensor | None = None

    def __call__(self, som: Codebook) -> Result:
        if self._units is None or not torch.equal(self._units, som.weight):
            self._result, self._units = self._function(som), som.weight.clone()
        return self._result


@dataclass
class ImageCallback(Callback):
    """Calls `on_image(image, repaint)` on the callbacks that have it, once the run is sure to start.

    This object is that `repaint`. Called with the map, it returns the painted image and the units' colours.
    """

    scene: Scene
    paint: Callable[[Codebook], PaletteImage]
    preview: Callable[[Codebook, int], PaletteImage]  # quickly paints `scene.thinned(step)`
    callbacks: Sequence[Callback]
    luv: bool = False  # whether the map's rows are colours in CIELUV

    def __call__(self, som: Codebook) -> tuple[Tensor, Tensor]:
        result = self.paint(som)
        return result.image, result.palette[-len(som.weight) :]

    def on_fit_start(self, progress: Progress) -> None:
        for callback in self.callbacks:
            if hasattr(callback, "on_image"):
                callback.on_image(self.scene.image, self)

"""Transforms for torchvision's `transforms.v2`. Importing this module imports torchvision."""

from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from .image import ColorLayout, quantize
from .image.inputs import AnyImage

__all__ = ["ColorLayout", "Quantize"]


class Quantize(v2.Transform):  # type: ignore[misc]
    """Reduce images to few colours, on their own device. Masks, boxes and labels pass through.

    Each image of a batch gets its own palette, and the frames of a `Video` share one. The arguments are
    those of `torchgeosom.quantize`.

    Example:
        >>> import torch
        >>> image = Quantize(4)(torch.rand(3, 16, 16))
        >>> len(image.flatten(1).unique(dim=1).T)
        4
    """

    _transformed_types = (
        lambda item: type(item) is Tensor,
        tv_tensors.Image,
        tv_tensors.Video,
        PIL.Image.Image,
    )

    def __init__(self, colors: int = 256, **settings: Any) -> None:
        super().__init__()
        self.colors, self.settings = colors, settings
        self._quantize(torch.zeros(3, 1, 1, device="cpu"))  # validate the settings now

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, PIL.Image.Image):
            return v2.functional.to_pil_image(self._quantize(inpt))
        if isinstance(inpt, tv_tensors.Video):
            clips = inpt.as_subclass(Tensor).reshape(-1, *inpt.shape[-4:])
            result = torch.stack([self._quantize(clip, shared=True) for clip in clips])
        else:
            result = self._quantize(inpt.reshape(-1, *inpt.shape[-3:]))
        result = result.reshape(inpt.shape)
        return tv_tensors.wrap(result, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else result

    def _quantize(self, images: AnyImage, **settings: Any) -> Tensor:
        return quantize(images, self.colors, **self.settings | settings).image

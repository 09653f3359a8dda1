"""Accepting an image from the user."""

import sys
from typing import TYPE_CHECKING, TypeAlias, Union

import torch
from torch import Tensor

from ..ops.runtime import chunks

if TYPE_CHECKING:
    from PIL.Image import Image

AnyImage: TypeAlias = Union[Tensor, "Image"]


def as_image(image: AnyImage, deep: bool = False) -> Tensor:
    """Check an image or a batch, and return a plain tensor. With `deep`, a 16-bit PIL image becomes float."""
    if is_pil_image(image):
        from .io.decoding import from_user

        return from_user(image).displayed(deep, keep_grey=True)
    return check_image(image).detach().as_subclass(Tensor)


def is_pil_image(image: object) -> bool:
    """This does not import Pillow."""
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def lies_in_unit_range(values: Tensor) -> bool:
    low, high = map(float, values.detach().aminmax())
    return -1e-3 <= low <= high <= 1 + 1e-3  # arithmetic on an image leaves rounding errors


def check_image(image: object) -> Tensor:
    """Raise unless `image` is a valid image or batch of images."""
    if not isinstance(image, Tensor):
        raise TypeError(
            f"image must be a tensor, such as read_image gives, or a PIL image, got {type(image).__name__}"
        )
    if image.ndim not in (3, 4) or image.shape[-3] > 4 or not image.numel():
        raise ValueError(
            f"image must have shape (C, H, W) or (B, C, H, W) with 1 to 4 channels, got {tuple(image.shape)}"
        )
    if image.is_floating_point():
        if not lies_in_unit_range(image):
            low, high = image.detach().aminmax()
            raise ValueError(f"a float image must lie in [0, 1], got values from {low:g} to {high:g}")
    elif image.dtype != torch.uint8:
        raise TypeError(f"image must be uint8 or float, got {image.dtype}")
    return image


def split_batch(batch: Tensor) -> list[Tensor]:
    """Split `(B, C, H, W)` into smaller batches, to bound the memory of the work on each."""
    return [batch[part] for part in chunks(len(batch), 4 * batch[0, 0].numel(), batch.device)]

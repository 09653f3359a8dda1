"""Images whose channels are measurements, such as a satellite's bands, and images with masked pixels."""

import os
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..ops.runtime import chunks, product_dtype, widen
from ..ops.statistics import principal_axes
from ..ops.sync import CPU
from .color import to_uint8
from .inputs import as_image, is_pil_image, lies_in_unit_range

_COMPONENTS = 8
_SAMPLE = 20_000  # pixels, from which the bands' statistics are taken
_SPREAD = 25.0  # about the standard deviation of a photograph in CIELAB


class Scene(NamedTuple):
    """An image or a batch that is ready to be segmented."""

    image: Tensor  # (*, C, H, W), uint8 or float
    valid: Tensor | None = None  # (*, H, W): the pixels to segment; None if they all are
    bands: bool = False  # whether the channels are measurements, and not a colour and its alpha

    def part(self, index: int | slice | None) -> "Scene":
        """Index the first axis, as of a batch."""
        return Scene(self.image[index], None if self.valid is None else self.valid[index], self.bands)

    def thinned(self, step: int) -> "Scene":
        return Scene(
            thin(self.image, step), None if self.valid is None else thin(self.valid, step), self.bands
        )

    @property
    def fewest_pixels(self) -> int:
        """The lowest number of valid pixels in an image."""
        return self.image.shape[-2:].numel() if self.valid is None else int(self.valid.sum((-2, -1)).min())


def thin(planes: Tensor, step: int) -> Tensor:
    """Every `step`-th row and column, starting inside the edge, whose pixels are often unlike the rest."""
    top, left = (min(step, side) // 2 for side in planes.shape[-2:])
    return planes[..., top::step, left::step]


def as_scene(image: ArrayLike, mask: ArrayLike | None = None, bands: bool | None = None) -> Scene:
    """Check the arguments of `segment`, find the pixels that have values, and settle `bands`."""
    if isinstance(image, str | os.PathLike):
        raise TypeError(
            f"image must be a tensor, as from read_image or read_bands, got {type(image).__name__}"
        )
    if is_pil_image(image):
        image = as_image(image, deep=True)
    values = to_bands(image.data if np.ma.isMaskedArray(image) else image)
    shape = tuple(values.shape)
    channels_last = values.ndim > 2 and shape[-1] <= 4 < shape[-3] and not bands
    if values.ndim not in (3, 4) or not values.numel() or channels_last:
        raise ValueError(f"image must have shape (C, H, W) or (B, C, H, W), channels first, got {shape}")
    in_range = values.dtype == torch.uint8 or lies_in_unit_range(values)
    valid = None if in_range else has_values(values.isfinite())
    if np.ma.is_masked(image):
        valid = has_values(to_tensor(~image.mask, torch.bool, CPU) & values.isfinite())
    if mask is not None:
        mask = to_tensor(as_numbers("mask", mask), torch.bool, values.device)
        if mask.shape not in (shape[-2:], shape[:-3] + shape[-2:]):
            raise ValueError(f"mask must have the image's shape, {shape[-2:]}, got {tuple(mask.shape)}")
        valid = mask.expand_as(values[..., 0, :, :]) if valid is None else valid & mask
    scene = Scene(values, None if valid is None or valid.all() else valid)
    if not scene.fewest_pixels:
        raise ValueError("an image must have a pixel to segment, but each of its pixels is masked or nan")
    if not in_range and scene.valid is not None and shape[-3] <= 4:
        in_range = lies_in_unit_range(values.where(scene.valid.unsqueeze(-3), 0))
    is_picture = in_range and shape[-3] <= 4
    if bands is not None and not checks.flag("bands", bands) and not is_picture:
        raise ValueError("with bands=False, image must have 1 to 4 channels, of uint8 or floats in [0, 1]")
    return scene._replace(bands=bands or not is_picture)


def to_bands(image: ArrayLike) -> Tensor:
    """uint8 and floats keep their dtype, and other numbers become float32."""
    array = as_numbers("image", image)
    if isinstance(array, Tensor):
        kept = array.is_floating_point() or array.dtype == torch.uint8
        return array.as_subclass(Tensor).to(array.dtype if kept else torch.float32)
    dtype = {"uint8": torch.uint8, "float64": torch.float64}.get(array[:0].dtype.name, torch.float32)
    return to_tensor(array, dtype, CPU)


def has_values(present: Tensor) -> Tensor:
    """`(*, H, W)`: the pixels that are `present` `(*, C, H, W)` in every band that is not wholly empty."""
    bands = present.any((-2, -1), keepdim=True)
    return (present == bands).all(-3) & bands.any(-3)


def principal_components(scene: Scene) -> Tensor:
    """The first 8 principal components of one image's standardized bands, `(F, H, W)` float32.

    They are scaled together to the spread of a photograph in CIELAB. Masked pixels are 0.
    """
    planes, sample = scene.image.flatten(1), _sample(scene)
    # A few hot pixels must not set a band's scale, unless they are all that varies in it.
    clipped = sample.clamp(*_quantiles(sample, 0.001))
    sample = clipped.where(clipped.std(1, correction=0, keepdim=True) > 0, sample)
    spread, mean = torch.std_mean(sample, 1, correction=0, keepdim=True)
    scale = spread.reciprocal().where(spread > 0, 0)
    variances, axes = principal_axes(((sample - mean) * scale).nan_to_num_().T)
    count = max(1, int((variances[:_COMPONENTS] > 1e-6 * variances[0]).sum()))
    axes = axes[:, :count] * _SPREAD / (variances[:count].sum() / sample.shape[1]).sqrt().clamp(min=1e-6)
    dtype = product_dtype(torch.promote_types(planes.dtype, torch.float32), planes.device)
    mean, scale, axes = mean.to(dtype), scale.to(dtype), axes.to(dtype)
    found = torch.empty(count, planes.shape[1], dtype=torch.float32, device=planes.device)
    for part in chunks(planes.shape[1], len(planes), planes.device):
        found[:, part] = axes.T @ (planes[:, part] - mean).mul_(scale).nan_to_num_()
    found = found.unflatten(1, scene.image.shape[1:])
    return found if scene.valid is None else found.masked_fill_(~scene.valid, 0)


def false_color(image: ArrayLike, mask: ArrayLike | None = None, *, like: ArrayLike | None = None) -> Tensor:
    """A picture of any bands `(C, H, W)`: `(3, H, W)` uint8, with alpha as well if some pixels are masked.

    Each band that is shown is stretched from its 2nd to its 98th percentile, or to those of the image `like`.
    Three bands are red, green and blue. Of more, three are taken evenly, with the last of them as red.

    Example:
        >>> false_color(4000 * torch.rand(6, 20, 30)).shape
        torch.Size([3, 20, 30])
    """
    scene = as_scene(image, mask, bands=True)
    count = len(scene.image)
    if scene.image.ndim != 3:
        raise ValueError(f"image must have shape (C, H, W), got {tuple(scene.image.shape)}")
    shown = [0, 1, 2] if count == 3 else [count * sixths // 6 for sixths in (5, 3, 1)]
    reference = scene if like is None else as_scene(like, mask, bands=True)
    low, high = _quantiles(_sample(reference)[shown], 0.02)
    stretched = (scene.image[shown].flatten(1) - low) / (high - low)
    picture = to_uint8(stretched.nan_to_num_().clamp_(0, 1)).unflatten(1, scene.image.shape[1:])
    return picture if scene.valid is None else pad(picture, (0, 0, 0, 0, 0, 1), value=255) * scene.valid


def _sample(scene: Scene) -> Tensor:
    """`(C, N)` float64: valid pixels from all over one image."""
    planes = scene.image.flatten(1)
    valid = None if scene.valid is None else scene.valid.flatten().nonzero()[:, 0]
    count = planes.shape[1] if valid is None else len(valid)
    index = torch.arange(min(count, _SAMPLE), device=planes.device)
    if count > _SAMPLE:  # A large prime stride cannot line up with the image's width.
        index = index * 2_147_483_647 % count
    return widen(planes[:, index if valid is None else valid[index]])


def _quantiles(rows: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The values, each `(C, 1)`, that leave this share of each row below and above."""
    spared = 1 + int(share * rows.shape[1])
    return rows.topk(spared, largest=False).values[:, -1:], rows.topk(spared).values[:, -1:]

"""Showing segments: filled with their mean colours, or outlined."""

import torch
from torch import Tensor

from ..bands import Scene
from ..color import to_uint8
from ..histogram import weighted_bincount
from ..inputs import AnyImage, as_image
from ..results import PaletteImage, paint


def split_alpha(image: Tensor) -> tuple[Tensor, Tensor]:
    """The colour channels of `(*, C, H, W)`, and the alpha channel, which may be empty."""
    colors, alpha = image.tensor_split([3 if image.shape[-3] > 2 else 1], -3)
    return colors, alpha


def channels_of(scene: Scene) -> tuple[Tensor, Tensor]:
    """As `split_alpha`, except that bands have no alpha."""
    return (scene.image, scene.image[..., :0, :, :]) if scene.bands else split_alpha(scene.image)


def color_sums(scene: Scene, labels: Tensor, count: int) -> Tensor:
    """`(count, 1 + channels)` float64: each label's sum of alpha, and of alpha times colour on [0, 1]."""
    colors, alpha = channels_of(scene)
    bins = (labels if scene.valid is None else labels.int().where(scene.valid, count)).flatten()
    weight, length = alpha.flatten().clamp(min=0) if alpha.numel() else None, count + 1
    mass = bins.bincount(minlength=length) if weight is None else weighted_bincount(bins, length, weight)
    white = 255 if colors.dtype == torch.uint8 else 1
    sums = [weighted_bincount(bins, length, plane.flatten(), weight) / white for plane in colors.unbind(-3)]
    return torch.stack([mass.double(), *sums], 1)[:count]


def mean_painted(scene: Scene, labels: Tensor, sums: Tensor, unseen: Tensor | float = 0.0) -> PaletteImage:
    """The result for `labels` `(*, H, W)` with these `color_sums`. Alpha and masked pixels pass through.

    The palette is opaque, and a segment without a visible pixel has the colour `unseen`.
    """
    image, mass, channels = scene.image, sums[..., :1], sums.shape[-1] - 1
    palette = sums.new_ones(*sums.shape[:-1], image.shape[-3])
    palette[..., :channels] = (sums[..., 1:] / mass).where(mass > 0, unseen)
    result = paint(labels, to_uint8(palette) if image.dtype == torch.uint8 else palette.to(image.dtype))
    result.image[..., channels:, :, :] = image[..., channels:, :, :]
    if scene.valid is not None:
        result.indices.masked_fill_(~scene.valid, -1)
        torch.where(scene.valid.unsqueeze(-3), result.image, image, out=result.image)
    return result


def outline(image: AnyImage, labels: Tensor) -> Tensor:
    """Draw the borders of `labels` `(*, H, W)` over an image `(*, C, H, W)`, as white lines with dark edges.

    The lines widen with the image, so that they show when it is scaled to fit a screen. The edge of a
    masked area, whose label is -1, is no border.

    Example:
        >>> outline(torch.full((1, 1, 5), 0.5), torch.tensor([[0, 0, 1, 1, 1]])).tolist()
        [[[0.5, 0.0, 1.0, 0.0, 0.5]]]
    """
    image = as_image(image, deep=True)
    if labels.shape != image[..., 0, :, :].shape:
        raise ValueError(
            f"labels of shape {tuple(labels.shape)} do not match an image of {tuple(image.shape)}"
        )
    labels = labels.to(image.device)
    border = torch.zeros_like(labels, dtype=torch.bool)
    border[..., 1:] = labels[..., 1:] != labels[..., :-1]
    border[..., 1:, :] |= labels[..., 1:, :] != labels[..., :-1, :]
    border &= ~_dilated(labels < 0, 1)
    radius, white = max(labels.shape[-2:]) // 1200, 255 if image.dtype == torch.uint8 else 1
    line = _dilated(border, radius).unsqueeze(-3)
    edge, drawn = _dilated(line, 1 + radius // 2), image.clone()
    colors, alpha = split_alpha(drawn)
    colors.masked_fill_(edge, 0).masked_fill_(line, white)
    alpha.masked_fill_(edge, white)
    return drawn


def _dilated(mask: Tensor, radius: int) -> Tensor:
    for _ in range(radius):
        for _ in range(2):
            wider = mask.clone()
            wider[..., 1:] |= mask[..., :-1]
            wider[..., :-1] |= mask[..., 1:]
            mask = wider.mT
    return mask

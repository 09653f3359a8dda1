"""Segmenting an image, by colour or into regions."""

from collections.abc import Iterable
from typing import Any, get_args

from torch import Tensor

from ... import checks
from ...choices import SegmentBy
from ...data.arrays import ArrayLike
from ...lattice import Shape
from ...maps import Callback
from ..bands import as_scene
from ..results import PaletteImage
from .by_color import segment_by_color
from .by_region import hierarchy_of


def segment(
    image: ArrayLike,
    segments: Shape | None = None,
    seed: int | None = 0,
    *,
    by: SegmentBy = "color",
    mask: ArrayLike | None = None,
    bands: bool | None = None,
    features: Tensor | None = None,
    callbacks: Iterable[Callback] | None = None,
    **settings: Any,
) -> PaletteImage:
    """Segment an image, and paint each segment its mean colour.

    By colour, a `GeodesicSOM` trains on the image's distinct colours in CIELUV, and each pixel takes its
    geodesic best-matching unit (BMU), so that the light and the shade of one object stay together. By region,
    superpixels merge into the connected areas that a person would draw; see `image.region_hierarchy`.

    Args:
        image: `(C, H, W)`, a batch `(B, C, H, W)` whose images are segmented separately, or a PIL image.
            A picture is uint8, or float in [0, 1]. Its C is 1 or 3, or one more for alpha, which weighs the
            pixels and passes through. Anything else is taken as bands, of any number and range.
        segments: How many. By default 8 colours, or as many regions as are found. By colour, it can be the
            `(rows, columns)` of a 2-D lattice. With too few colours or pixels, spare palette rows label no
            pixel.
        seed: None draws a new seed each time. Segmenting by region is deterministic, and ignores it.
        by: `"color"` or `"region"`.
        mask: `(H, W)` or `(B, H, W)`, True for the pixels to segment. The others, and those that are NaN or
            masked in a masked array, get the label -1 and keep their values.
        bands: True takes the channels of a picture as bands too, so that a fourth channel is not read as
            alpha. Bands are standardized, and their first 8 principal components take the place of the
            colour.
        features: By region: a network's feature map `(F, h, w)` of the image, as a further cue for merging.
        callbacks: Such as a `TensorBoardLogger`.
        settings: By colour: further arguments of `GeodesicSOM`, such as `mode="online"`.

    Example:
        >>> import torch
        >>> flag = torch.tensor([[[255, 250, 0, 0]], [[0, 0, 0, 0]], [[0, 0, 245, 255]]], dtype=torch.uint8)
        >>> sorted(segment(flag, 2).palette.tolist())
        [[0, 0, 250], [252, 0, 0]]
        >>> cube = torch.tensor([900.0, 910, 4000, 4020, torch.nan]).expand(6, 1, 5)
        >>> segment(cube, 2).image[0].tolist()
        [[905.0, 905.0, 4010.0, 4010.0, nan]]
    """
    scene, callbacks = as_scene(image, mask, bands), list(callbacks or ())
    if checks.choice("by", by, *get_args(SegmentBy)) == "color":
        if features is not None:
            raise ValueError('features need by="region", got by="color"')
        return segment_by_color(scene, 8 if segments is None else segments, seed, callbacks, settings)
    if settings:
        raise ValueError(f'by="region" takes no settings of the colour map, got {", ".join(settings)}')
    count = None if segments is None else checks.count("segments", segments)
    return hierarchy_of(scene, features, count, callbacks).cut(count)

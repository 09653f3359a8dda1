"""Decoding one picture to its samples, and showing them as a browser would.

Pillow decodes most files. It cuts 16-bit colour to 8 bits, so those go to libpng, through imagecodecs, and to
tifffile. libvips reads them too, but it hangs in a forked DataLoader worker.
"""

import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.lazy import NDArray
from ..color import to_uint8

if TYPE_CHECKING:
    from PIL.Image import Image
    from tifffile import TiffPage


_COLOR_CHANNELS = {"gray": 1, "rgb": 3, "cmyk": 4}
_PILLOW_MODELS = {"1": "gray", "L": "gray", "LA": "gray", "La": "gray", "CMYK": "cmyk"}
_TIFF_MODELS = {"MINISWHITE": "gray", "MINISBLACK": "gray", "RGB": "rgb", "SEPARATED": "cmyk"}
_ORIENTATION_TAG = 0x0112
# The axes of (H, W, C) to flip for each EXIF orientation. From 5 on, rows and columns are swapped first.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}

# libpng warns of every interlaced file, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


class Raster(NamedTuple):
    """A picture as its file holds it."""

    values: NDArray  # (H, W, C): uint8, or float32 in [0, 1]. A channel after the model's is alpha
    model: str  # "gray", "rgb" or "cmyk"
    profile: bytes | None
    orientation: int

    def displayed(self, deep: bool, keep_grey: bool = False) -> Tensor:
        """`(C, H, W)`, upright and in sRGB: uint8, or with `deep`, float32 if the file has over 8 bits."""
        values = self.values.swapaxes(0, 1) if 5 <= self.orientation <= 8 else self.values
        values = np.flip(values, _FLIPS.get(self.orientation, ()))
        channels = _COLOR_CHANNELS[self.model]
        if self.profile or self.model == "cmyk":
            values = np.dstack([self._in_srgb(values[..., :channels]), values[..., channels:]])
        image = torch.from_numpy(np.require(values, requirements=["C", "W"])).permute(2, 0, 1)
        if len(image) < 3 and not keep_grey:
            image = torch.cat([image[:1], image[:1], image])
        return image if deep else to_uint8(image)

    def _in_srgb(self, values: NDArray) -> NDArray:
        from imagecodecs import CMS, cms_profile, cms_transform

        model, white = self.model, 255 if values.dtype == np.uint8 else 1
        described = (self.profile or b"")[16:20].strip().decode("latin-1").lower()
        if (model, described) == ("gray", "rgb"):
            values, model = values.repeat(3, 2), "rgb"
        # A profile that describes another colour model is left from a conversion.
        if not self.profile or (described in (*_COLOR_CHANNELS, "lab") and described != model):
            return values if model != "cmyk" else _without_ink(values, white)
        levels = np.ascontiguousarray(values) if white == 255 else (values * 65535).round().astype(np.uint16)
        convert = partial(
            cms_transform, profile=self.profile, outprofile=cms_profile("srgb"), outcolorspace="rgb"
        )
        if model != "gray":
            return _normalized(convert(levels, colorspace=model))
        # Little CMS would interpolate a grey curve between a few points, which is wrong near black.
        every = np.arange(256**levels.itemsize, dtype=levels.dtype)[None]
        return _normalized(convert(every, colorspace=model, flags=CMS.FLAGS.NOOPTIMIZE)[0, :, 1][levels])


def from_pillow(picture: "Image") -> Raster:
    """The current frame of a picture."""
    if picture.mode.startswith("I") or picture.mode == "F":
        values, model = np.asarray(picture), "gray"
        values = values.astype(np.uint16) if (picture.format, picture.mode) == ("PPM", "I") else values
        if "transparency" in picture.info:
            values = np.dstack([values, (values != picture.info["transparency"]) * np.uint16(0xFFFF)])
    else:
        model = _PILLOW_MODELS.get(picture.mode, "rgb")
        mode = {"gray": "L", "rgb": "RGB", "cmyk": "CMYK"}[model] + (
            "A" if picture.has_transparency_data else ""
        )
        values = np.array(picture if picture.mode == mode else picture.convert(mode))
    return Raster(_normalized(values), model, *_metadata(picture))


def apng_frames(picture: Any, first: int) -> Iterator[Raster]:
    """An animated PNG's frames. Pillow's own blending gives a translucent frame the wrong alpha."""
    from PIL import Image

    canvas = Image.new("RGBA", picture.size)
    for frame in range(first, picture.n_frames):
        picture.seek(frame)
        over, picture.blend_op, box = picture.blend_op == 1, 0, picture.info["bbox"]
        patch, under = picture.convert("RGBA").crop(box), canvas.crop(box)
        canvas.paste(Image.alpha_composite(under, patch) if over else patch, box)
        opaque = not picture.has_transparency_data and canvas.getchannel("A").getextrema() == (255, 255)
        yield Raster(np.array(canvas)[..., : 3 if opaque else 4], "rgb", *_metadata(picture))
        if disposal := picture.info["disposal"]:  # 1 clears the frame's box, and 2 restores it
            canvas.paste(under if disposal == 2 else (0, 0, 0, 0), box)


def from_png(content: bytes, picture: "Image") -> Raster:
    """A still PNG of any depth, with its colour key as alpha."""
    from imagecodecs import png_decode

    values = _normalized(png_decode(content))
    return Raster(values, "gray" if values.shape[2] < 3 else "rgb", *_metadata(picture))


def from_tiff(page: "TiffPage") -> Raster:
    """A TIFF page of over 8 bits, in any layout."""
    photometric = getattr(page.photometric, "name", page.photometric)
    if photometric not in _TIFF_MODELS or page.imagedepth > 1:
        raise ValueError(f"a {page.bitspersample}-bit TIFF must be a flat grey, RGB or CMYK image")
    values, model = page.asarray(), _TIFF_MODELS[photometric]
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
    values, channels = _normalized(values, page.bitspersample), _COLOR_CHANNELS[model]
    alpha_kind = page.extrasamples[0] if page.extrasamples else 0  # 1 is premultiplied, and 0 is no alpha
    colors, alpha = values[..., :channels], values[..., channels : channels + bool(alpha_kind)]
    colors = (colors / alpha.clip(min=1e-6)).clip(max=1) if alpha_kind == 1 else colors
    colors = 1 - colors if photometric == "MINISWHITE" else colors
    return Raster(
        np.dstack([colors, alpha]), model, page.iccprofile, int(page.tags.valueof("Orientation", 1))
    )


def _metadata(picture: "Image") -> tuple[bytes | None, int]:
    return picture.info.get("icc_profile"), picture.getexif().get(_ORIENTATION_TAG, 1)


def _normalized(values: NDArray, bits: int = 16) -> NDArray:
    """`(H, W, C)`: uint8 as it is, and deeper samples as float32 in [0, 1]."""
    values = np.atleast_3d(values)
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return values.astype(np.float32) / np.float32(2**bits - 1)
    if values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
        return values.astype(np.float32)
    raise ValueError(
        f"its {values.dtype.name} values, from {values.min():g} to {values.max():g}, have no defined white; "
        "save it with 8 or 16 unsigned bits, or as floats from 0 to 1"
    )


def _without_ink(cmyk: NDArray, white: int) -> NDArray:
    """RGB from CMYK that has no profile."""
    rgb = (white - cmyk[..., :3]) * (1 - cmyk[..., 3:] / np.float32(white))
    return rgb.round().astype(np.uint8) if white == 255 else rgb

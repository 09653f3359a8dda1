"""Decoding one picture to its samples, and converting those to what a browser would show.

Pillow decodes most files, but it cannot keep colour of over 8 bits. imagecodecs decodes such PNG and
JPEG 2000 files, and tifffile such TIFFs. libvips reads them all, but hangs in a forked DataLoader worker.
"""

import logging
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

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
# By a TIFF's photometric interpretation. 0 is white-is-zero, and 1 is black-is-zero.
_TIFF_MODELS = {0: "gray", 1: "gray", 2: "rgb", 5: "cmyk"}
_TIFF_BANDS = {0: (1,), 1: (1, 3), 3: (1,), 5: (4,)}  # how many it can show; all other kinds show three
_ORIENTATION_TAG = 0x0112
# The axes of (H, W, C) to flip for each EXIF orientation. From 5 on, rows and columns are swapped first.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}

# libpng warns of every interlaced file, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


class Raster(NamedTuple):
    """A picture as its file holds it."""

    values: NDArray  # (H, W, C): uint8, or float32 in [0, 1]; an extra last channel is alpha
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
        # A profile for another colour model was left behind when the file was converted, so it is ignored.
        if not self.profile or (described in (*_COLOR_CHANNELS, "lab") and described != model):
            return values if model != "cmyk" else _cmyk_to_rgb(values, white)
        levels = np.ascontiguousarray(values) if white == 255 else (values * 65535).round().astype(np.uint16)
        convert = partial(
            cms_transform, profile=self.profile, outprofile=cms_profile("srgb"), outcolorspace="rgb"
        )
        if model != "gray":
            return _normalized(convert(levels, colorspace=model))
        # Little CMS would interpolate a grey curve between a few points, which is wrong near black.
        every = np.arange(256**levels.itemsize, dtype=levels.dtype)[None]
        return _normalized(convert(every, colorspace=model, flags=CMS.FLAGS.NOOPTIMIZE)[0, :, 1][levels])


def from_user(picture: Any) -> Raster:
    """A PIL image that the user opened. It is refused if Pillow has lost a part of its file."""
    try:
        if picture.format == "TIFF":
            tags = picture.tag_v2
            samples, extras = tags.get(277, 1), tags.get(338, ())  # SamplesPerPixel and ExtraSamples
            _count_tiff_bands(tags.get(262, 0), samples, extras)
            if len(picture.getbands()) < samples:
                raise ValueError(f"Pillow drops some of its {samples} bands; open it with read_image")
        if picture.format == "JPEG2000" and len(picture.getbands()) > 1 and _source_bits(picture) > 8:
            raise ValueError(
                "Pillow reads white as black in JPEG 2000 of over 8 bits; open it with read_image"
            )
        return from_pillow(picture)
    except ValueError as error:
        raise ValueError(f"cannot use {getattr(picture, 'filename', '') or 'the image'}: {error}") from None


def from_pillow(picture: Any) -> Raster:
    """The current frame of a PIL image."""
    if not (picture.mode.startswith("I") or picture.mode == "F"):
        model = _PILLOW_MODELS.get(picture.mode, "rgb")
        mode = ("L" if model == "gray" else model.upper()) + ("A" if picture.has_transparency_data else "")
        values = np.array(picture if picture.mode == mode else picture.convert(mode))
        return Raster(_normalized(values), model, *metadata(picture))
    values = np.asarray(picture)
    values = values.astype(np.uint16) if (picture.format, picture.mode) == ("PPM", "I") else values
    # Above 8 bits, Pillow ignores a TIFF's BitsPerSample (tag 258) and its white-is-zero (tag 262).
    tags = getattr(picture, "tag_v2", {})
    grey = _normalized(values, tags.get(258, [16])[0])
    grey = 1 - grey if tags.get(262) == 0 else grey
    if "transparency" in picture.info:
        grey = np.dstack([grey, values != picture.info["transparency"]])
    return Raster(grey, "gray", *metadata(picture))


def from_samples(values: NDArray, bits: int, picture: "Image") -> Raster:
    """Samples that another library decoded, with the metadata that Pillow found in the same file."""
    values = _normalized(values, bits)
    model = "cmyk" if picture.mode == "CMYK" else "gray" if values.shape[2] < 3 else "rgb"
    return Raster(values, model, *metadata(picture))


def from_tiff(page: "TiffPage", file: BinaryIO) -> Raster:
    """A page of a TIFF file, in any layout."""
    from PIL import Image

    bands = _count_tiff_bands(page.photometric, page.samplesperpixel, page.extrasamples)
    model = _TIFF_MODELS.get(page.photometric)
    has_extra_bands = model == "gray" and page.samplesperpixel > 1
    if page.bitspersample <= 8 and page.sampleformat == 1 and not has_extra_bands:  # 1 is unsigned
        picture = Image.open(file)  # Pillow knows palettes, faxes and YCbCr
        picture.seek(page.index)
        return from_pillow(picture)
    if model is None or page.imagedepth > 1:
        raise ValueError(f"a {page.bitspersample}-bit TIFF must be a flat grey, RGB or CMYK image")
    values = page.asarray()
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
    colors, alpha = np.split(_normalized(values, page.bitspersample), [bands], 2)
    white = 255 if colors.dtype == np.uint8 else 1
    if 1 in page.extrasamples:  # the colours are premultiplied by alpha
        colors = (colors / alpha.clip(min=1e-6) * white).clip(max=white).astype(colors.dtype)
    colors = white - colors if page.photometric == 0 else colors
    orientation = int(page.tags.valueof("Orientation", 1))
    return Raster(np.dstack([colors, alpha]), "rgb" if bands == 3 else model, page.iccprofile, orientation)


def _count_tiff_bands(photometric: int, samples: int, extras: tuple[int, ...]) -> int:
    """The number of a TIFF's bands besides alpha. Raise if they cannot all be shown.

    The last sample is alpha only if the file marks it so. Three black-is-zero bands, which is how GDAL writes
    them, are taken as red, green and blue.
    """
    bands = samples - (bool(extras) and extras[-1] != 0)
    if samples > 1 and (bands not in _TIFF_BANDS.get(photometric, (3,)) or any(extras[:-1])):
        raise ValueError(
            f"it has {bands} bands; read_bands reads them for segment, and a picture has one or three"
        )
    return bands


def jpeg2000_bits(content: bytes) -> int:
    """The depth of the first channel, from the SIZ marker that starts the codestream."""
    return (content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1


def _source_bits(picture: Any) -> int:
    """The depth of the JPEG 2000 file that a PIL image came from, or 8 if that file is gone."""
    if picture.fp is not None:
        picture.fp.seek(0)
        return jpeg2000_bits(picture.fp.read())
    source = Path(os.fsdecode(picture.filename))
    return jpeg2000_bits(source.read_bytes()) if source.is_file() else 8


def metadata(picture: "Image") -> tuple[bytes | None, int]:
    return picture.info.get("icc_profile"), picture.getexif().get(_ORIENTATION_TAG, 1)


def _normalized(values: NDArray, bits: int = 16) -> NDArray:
    """`(H, W, C)`: 8-bit samples stay uint8, and all others become float32 in [0, 1]."""
    values = np.atleast_3d(values)
    if values.dtype == np.uint8 and bits >= 8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return values.astype(np.float32) / np.float32(2**bits - 1)
    if values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
        return values.astype(np.float32)
    raise ValueError(
        f"its {values.dtype.name} values, from {values.min():g} to {values.max():g}, have no defined white; "
        "save it with 8 or 16 unsigned bits, or as floats from 0 to 1"
    )


def _cmyk_to_rgb(cmyk: NDArray, white: int) -> NDArray:
    """For a file without a profile: `R = (1 - C) (1 - K)`, and likewise G and B."""
    rgb = (white - cmyk[..., :3]) * (1 - cmyk[..., 3:] / np.float32(white))
    return rgb.round().astype(np.uint8) if white == 255 else rgb

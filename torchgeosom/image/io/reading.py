"""Reading image files: their frames, timing and metadata. The decoders are imported lazily."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...files import Pathname
from .animation import composited_frames
from .decoding import Raster, from_pillow, from_samples, from_tiff, jpeg2000_bits, metadata

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile
    from tifffile import TiffFile, TiffPage

Dpi = tuple[float, float]

DEFAULT_DELAY = 100  # milliseconds; browsers also show a frame of 10 ms or less for this long
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


class ImageError(OSError):
    """A file that cannot be read, or written, as an image. The message names the file and the cause."""


class Frames(NamedTuple):
    """Every frame of an image file, with its timing and metadata."""

    images: Tensor  # (F, 3, H, W), or (F, 4, H, W) where the file has transparency
    durations: list[float]  # in milliseconds
    plays: int  # 0 loops forever
    color_chunks: dict[bytes, bytes]  # a PNG's gAMA and cHRM chunks, which have not been applied to `images`
    dpi: Dpi | None = None  # across and down


def sample_photograph() -> Path:
    """The portrait of Grace Hopper that matplotlib ships. It is in the public domain.

    Example:
        >>> sample_photograph().name
        'grace_hopper.jpg'
    """
    from matplotlib import cbook

    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_image(path: Pathname, *, at_least: int | None = None, deep: bool = False) -> Tensor:
    """Read a still image as it is displayed: upright, in sRGB.

    Args:
        path: The file.
        at_least: Allow a JPEG to be downscaled while decoding, which is much faster, to this size or more.
        deep: Give a file of over 8 bits as float32 in [0, 1], instead of rounding it.

    Returns:
        `(3, H, W)` uint8, or `(4, H, W)` where the file has transparency.

    Raises:
        ImageError: If the file is missing, damaged, animated or not an image, is past Pillow's pixel limit,
            or has bands that an RGB image cannot hold.

    Example:
        >>> from torchgeosom.image import sample_photograph
        >>> read_image(sample_photograph()).shape
        torch.Size([3, 600, 512])
    """
    return read_frames(path, at_least=at_least, deep=deep, still=True).images[0]


def read_frames(
    source: Pathname | bytes, *, at_least: int | None = None, deep: bool = False, still: bool = False
) -> Frames:
    """As `read_image`, for a file or its bytes, with every frame. The pixel limit applies to their total.

    With `still`, an animation is refused before it is decoded.

    Example:
        >>> read_frames(sample_photograph()).images.shape
        torch.Size([1, 3, 600, 512])
    """
    with opened(source) as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
        file.seek(0)
        return _read_tiff(file, deep) if is_tiff else _read_other(file, at_least, deep, still)


@contextmanager
def opened(source: Pathname | bytes) -> Iterator[BinaryIO]:
    from PIL import UnidentifiedImageError

    name = "the input" if isinstance(source, bytes) else source
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            yield file
    except UnidentifiedImageError:
        raise ImageError(f"cannot read {name}: it is not an image in a known format") from None
    except Exception as error:  # decoders raise many different types on a damaged file
        raise ImageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _read_tiff(file: BinaryIO, deep: bool) -> Frames:
    from tifffile import TiffFile

    with TiffFile(file) as tiff:
        page = only_page(tiff)
        raster = from_tiff(page, file)
        has_dpi = "XResolution" in page.tags and page.resolutionunit != 1
        dpi = _upright(page.get_resolution(unit="INCH") if has_dpi else None, raster)
        return Frames(raster.displayed(deep)[None], [DEFAULT_DELAY], 1, {}, dpi)


def only_page(tiff: "TiffFile") -> "TiffPage":
    """A TIFF's one picture, apart from its previews and masks."""
    pages = [page.aspage() for page in tiff.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if len(pages) != 1:
        raise ValueError(f"it has {len(pages)} full-size pages; save each page as a file of its own")
    # Every four bands count as a picture's pixels.
    _check_size(1, pages[0].imagewidth * pages[0].imagelength * -(-pages[0].samplesperpixel // 4))
    return pages[0]


def _read_other(file: BinaryIO, at_least: int | None, deep: bool, still: bool) -> Frames:
    from PIL import Image

    picture = Image.open(file)
    # A camera's MPO file is one photograph, followed by previews or a depth map, and a PSD has layers.
    count = 1 if picture.format in ("MPO", "PSD") else getattr(picture, "n_frames", 1)
    if still and count > 1:
        raise ValueError("it has several frames, and a still image is needed")
    _check_size(count, picture.width * picture.height)
    if at_least:
        picture.draft(None, (at_least, at_least))
    info, images, durations = dict(picture.info), [], []
    for raster in _rasters(picture, file, count):
        images.append(raster.displayed(deep))
        duration = picture.info.get("duration", 0)
        durations.append(duration if duration > 10 else DEFAULT_DELAY)
    if len({image.shape[1:] for image in images}) > 1:
        raise ValueError("its frames differ in size")
    if count > 1 and max(map(len, images)) == 4:
        images = [pad(image, (0, 0, 0, 0, 0, 4 - len(image)), value=255) for image in images]
    plays = info.get("loop", 1)
    if picture.format == "GIF" and info.get("loop"):  # a GIF counts the repeats after its first play
        plays += 1
    stacked = images[0][None] if count == 1 else torch.stack(images)
    return Frames(stacked, durations, plays, _color_chunks(info), _upright(info.get("dpi"), raster))


def _rasters(picture: "ImageFile", file: BinaryIO, count: int) -> Iterator[Raster]:
    """Yield each frame while `picture` is at it, so that the caller can read its duration."""
    from imagecodecs import jpeg2k_decode, png_decode
    from PIL import ImageSequence

    def content() -> bytes:
        file.seek(0)
        return file.read()

    if picture.format == "GIF" or (picture.format == "PNG" and count > 1):
        yield from (Raster(frame, "rgb", *metadata(picture)) for frame in composited_frames(picture))
    elif count > 1:
        yield from map(from_pillow, ImageSequence.Iterator(picture))
    elif picture.format == "PNG" and picture.mode != "P" and picture.tile[0].args != picture.mode:
        # Its depth is not 8 bits. libpng keeps all 16, and turns a colour key into alpha at any depth.
        yield from_samples(png_decode(content()), 16, picture)
    elif picture.format == "JPEG2000" and (bits := jpeg2000_bits(content())) > 8:
        yield from_samples(jpeg2k_decode(content()), bits, picture)
    else:
        yield from_pillow(picture)


def _check_size(frames: int, pixels: int) -> None:
    from PIL import Image

    limit = 2 * (Image.MAX_IMAGE_PIXELS or 2**62)
    if frames * pixels > limit:
        size = f"{frames} frames" if frames > 1 else f"{pixels} pixels"
        raise ValueError(f"its {size} exceed the limit of {limit} pixels")


def _upright(dpi: Any, raster: Raster) -> Dpi | None:
    """The resolution of the upright image, or None if the file has no usable one."""
    if not dpi or not all(0 < value < 1e6 for value in dpi):
        return None
    across, down = map(float, dpi)
    return (down, across) if raster.orientation >= 5 else (across, down)


def _color_chunks(info: dict[str | tuple[int, int], object]) -> dict[bytes, bytes]:
    if "icc_profile" in info or "srgb" in info:
        return {}
    numbers = {b"gAMA": info.get("gamma"), b"cHRM": info.get("chromaticity")}
    return {
        name: b"".join(struct.pack(">I", round(value * 100_000)) for value in np.ravel(np.array(values)))
        for name, values in numbers.items()
        if values
    }

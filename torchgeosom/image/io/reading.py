"""Reading images with Pillow, which is imported lazily."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...files import Pathname

if TYPE_CHECKING:
    from PIL.Image import Image


class ImageError(OSError):
    """A file that cannot be read, or written, as an image. The message names the file and the cause."""


class Frames(NamedTuple):
    """Every frame of an image file, with its timing and colour metadata."""

    images: Tensor  # (F, 3, H, W) uint8, or (F, 4, H, W) where the file has transparency
    durations: list[float]  # in milliseconds
    plays: int  # 0 loops forever
    color_chunks: dict[bytes, bytes]  # a PNG's gAMA and cHRM chunks, which have not been applied to `images`


def sample_photograph() -> Path:
    """The portrait of Grace Hopper that matplotlib ships. It is in the public domain."""
    from matplotlib import cbook

    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_image(path: Pathname, *, at_least: int | None = None) -> Tensor:
    """Read a still image as it is displayed: upright, in sRGB.

    Args:
        path: The file.
        at_least: Allow a JPEG to be downscaled while decoding, which is much faster, to this size or more.

    Returns:
        `(3, H, W)` uint8, or `(4, H, W)` where the file has transparency.

    Raises:
        ImageError: If the file is missing, damaged, animated, not an image, or past Pillow's pixel limit.
    """
    with _opened(path) as picture:
        if _frame_count(picture) > 1:
            raise ValueError("it has several frames, and a still image is needed")
        if at_least:
            picture.draft(None, (at_least, at_least))
        return _to_tensor(picture)


def read_frames(source: Pathname | bytes) -> Frames:
    """As `read_image`, for a file or its bytes, with every frame. The pixel limit applies to their total."""
    from PIL import Image

    with _opened(source) as picture:
        count, limit = _frame_count(picture), 2 * (Image.MAX_IMAGE_PIXELS or 2**62)
        if count * picture.width * picture.height > limit:
            raise ValueError(f"its {count} frames exceed the limit of {limit} pixels")
        info = dict(picture.info)
        images, durations = [], []
        first = 1 if count > 1 and info.get("default_image") else 0  # skip an APNG's fallback image
        for frame in range(first, count):
            picture.seek(frame)
            images.append(_to_tensor(picture))
            durations.append(picture.info.get("duration", 100))
        if len({image.shape[1:] for image in images}) > 1:
            raise ValueError("its pages differ in size")
        if max(map(len, images)) == 4:
            images = [pad(image, (0, 0, 0, 0, 0, 4 - len(image)), value=255) for image in images]
        plays = info.get("loop", 1)
        if picture.format == "GIF" and info.get("loop"):  # a GIF counts the repeats after its first play
            plays += 1
        stacked = images[0][None] if count == 1 else torch.stack(images)
        return Frames(stacked, durations, plays, _color_chunks(info))


@contextmanager
def _opened(source: Pathname | bytes) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    name = "the input" if isinstance(source, bytes) else source
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as picture:
            if picture.format == "PNG" and picture.mode == "L" and "transparency" in picture.info:
                # Pillow widens 2-bit and 4-bit greys to 8 bits, but not the transparent grey value.
                picture.info["transparency"] *= {"L;2": 85, "L;4": 17}.get(str(picture.tile[0].args), 1)
            yield picture
    except UnidentifiedImageError:
        raise ImageError(f"cannot read {name}: it is not an image in a known format") from None
    except Exception as error:  # decoders raise many different types on a damaged file
        raise ImageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _frame_count(picture: "Image") -> int:
    """A camera's MPO file is one photograph, followed by previews or a depth map, and a PSD has layers."""
    return 1 if picture.format in ("MPO", "PSD") else getattr(picture, "n_frames", 1)


def _to_tensor(picture: "Image") -> Tensor:
    from PIL import ImageOps

    if picture.getexif().get(0x0112, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    return torch.from_numpy(np.array(in_srgb(picture)).transpose(2, 0, 1))


def _color_chunks(info: dict[str | tuple[int, int], object]) -> dict[bytes, bytes]:
    if "icc_profile" in info or "srgb" in info:
        return {}
    numbers = {b"gAMA": info.get("gamma"), b"cHRM": info.get("chromaticity")}
    return {
        name: b"".join(struct.pack(">I", round(value * 100_000)) for value in np.ravel(np.array(values)))
        for name, values in numbers.items()
        if values
    }


def in_srgb(picture: "Image") -> "Image":
    """The picture as 8-bit RGB, or RGBA."""
    profile = picture.info.get("icc_profile")
    if picture.mode.startswith("I;16") or (picture.format, picture.mode) == ("PPM", "I"):
        picture = _from_16_bits(picture)
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no defined white; save it with 8 or 16 bits")
    alpha = None
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        alpha = picture.getchannel("A")
    if profile:
        from PIL import ImageCms

        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = {"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip(), "RGB")
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
        picture = transform.apply(picture.convert(mode))
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    if alpha is not None:
        picture.putalpha(alpha)
    return picture


def _from_16_bits(picture: "Image") -> "Image":
    """Scale a 16-bit grey picture, which Pillow's own conversion would clip at 255."""
    from PIL import Image

    values = np.asarray(picture)
    grey = Image.fromarray((values / np.float32(257)).round().astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey

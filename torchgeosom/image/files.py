"""Image files, by Pillow, which is imported on use."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..files import Pathname, atomic, check_free
from .color import to_uint8

if TYPE_CHECKING:
    from PIL.Image import Image


class ImageError(OSError):
    """A file that cannot be read, or written, as an image. The message names the file and the cause."""


def sample_photograph() -> Path:
    """The portrait of Grace Hopper that matplotlib ships. It is in the public domain."""
    from matplotlib import cbook

    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_image(path: Pathname, *, at_least: int | None = None) -> Tensor:
    """Read a still image as it is displayed: upright, in sRGB.

    Args:
        path: The file.
        at_least: Let a JPEG come out reduced, which is much quicker, to no less than this on each side.

    Returns:
        `(3, H, W)` uint8, or `(4, H, W)` where the file has transparency.

    Raises:
        ImageError: If the file is missing, damaged, animated, not an image, or past Pillow's pixel limit.
    """
    from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path) as picture:
            # A camera's MPO file is one photograph, followed by previews or a depth map.
            if getattr(picture, "is_animated", False) and picture.format != "MPO":
                raise ValueError("it has several frames, and a still image is needed")
            if at_least:
                picture.draft(None, (at_least, at_least))
            ImageOps.exif_transpose(picture, in_place=True)
            return torch.from_numpy(np.array(_in_srgb(picture))).permute(2, 0, 1)
    except UnidentifiedImageError:
        raise ImageError(f"cannot read {path}: it is not an image in a known format") from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        struct.error,
        Image.DecompressionBombError,
        ImageCms.PyCMSError,
    ) as error:
        raise ImageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _in_srgb(picture: "Image") -> "Image":
    from PIL import ImageCms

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


def write_image(image: Tensor, path: Pathname, *, overwrite: bool = False) -> None:
    """Write `(C, H, W)`, uint8 or float in [0, 1], in the format that the suffix names."""
    from PIL import Image

    check_target(path, overwrite=overwrite)
    picture = Image.fromarray(to_uint8(image.detach()).permute(1, 2, 0).squeeze(2).cpu().numpy())
    with _atomic(Path(path)) as draft:
        picture.save(draft, lossless=True)  # WebP is lossy unless told; other formats ignore this


def write_labels(indices: Tensor, path: Pathname, *, overwrite: bool = False) -> None:
    """Write a label map `(H, W)` as `.npy`, or as a grey `.png` or `.tif` whose values are the labels."""
    from PIL import Image

    check_target(path, overwrite=overwrite, labels=True)
    labels = indices.cpu().numpy()
    with _atomic(Path(path)) as draft:
        if draft.suffix == ".npy":
            np.save(draft, labels)
        else:
            Image.fromarray(labels.astype(np.uint8 if labels.max() < 256 else np.uint16)).save(draft)


def check_target(path: Pathname, *, overwrite: bool, labels: bool = False) -> None:
    """Refuse a place to write, as the writers would, before any work is done for it."""
    from PIL import Image

    path = Path(path)
    suffix = path.suffix.lower()
    if labels and suffix not in (".png", ".tif", ".tiff", ".npy"):
        raise ImageError(
            f"cannot write {path}: labels need an exact format, so end the name in .png, .tif or .npy"
        )
    if not labels and Image.registered_extensions().get(suffix) not in Image.SAVE:
        raise ImageError(f"cannot write {path}: end the name in an image format, such as .png")
    check_free(path, overwrite)


@contextmanager
def _atomic(path: Path) -> Iterator[Path]:
    try:
        with atomic(path, overwrite=True) as draft:
            yield draft
    except (OSError, ValueError) as error:
        raise ImageError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error

"""Writing images and label maps. The encoders are imported lazily."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ...files import Pathname, atomic, check_free
from ..color import to_uint8
from ..inputs import check_image
from .geotiff import NODATA_TAG, Georeference
from .reading import Dpi, ImageError


def write_image(
    image: Tensor, path: Pathname, *, overwrite: bool = False, deep: bool = False, dpi: Dpi | None = None
) -> None:
    """Write `(C, H, W)`, uint8 or float in [0, 1], in the format that the suffix names.

    Args:
        image: The pixels.
        path: The file.
        overwrite: Replace a file that exists.
        deep: Write a float image with 16 bits, if the format is PNG or TIFF.
        dpi: The resolution to record, across and down. A 16-bit PNG has none.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_image(torch.rand(3, 20, 30), f"{folder}/noise.png")
    """
    from imagecodecs import png_encode
    from PIL import Image
    from tifffile import imwrite

    check_image(image)
    if image.ndim != 3:
        raise ValueError(f"image must have shape (C, H, W), got {tuple(image.shape)}")
    check_target(path, overwrite=overwrite)
    pixels = image.detach().permute(1, 2, 0).squeeze(2).cpu()
    with _atomic(Path(path), overwrite) as draft:
        if deep and pixels.is_floating_point() and draft.suffix in (".png", ".tif", ".tiff"):
            values = (pixels.double().clamp(0, 1) * 65535).round_().contiguous().numpy().astype(np.uint16)
            if draft.suffix == ".png":
                draft.write_bytes(png_encode(values))
            else:
                model = "rgb" if len(image) > 2 else "minisblack"
                alpha = [] if len(image) % 2 else ["unassalpha"]
                imwrite(
                    draft, values, photometric=model, extrasamples=alpha, resolution=dpi, compression="zlib"
                )
        else:
            # WebP is lossy otherwise.
            options: dict[str, Any] = {"lossless": True} | ({"dpi": dpi} if dpi else {})
            Image.fromarray(to_uint8(pixels).numpy()).save(draft, **options)


def write_labels(
    indices: Tensor, path: Pathname, *, overwrite: bool = False, georeference: Georeference = ()
) -> None:
    """Write a label map `(H, W)` as `.npy`, or as a grey `.png` or `.tif` whose values are the labels.

    A TIFF gets the `georeference` from `read_bands`, and declares -1 as its nodata value if it has that
    label. A PNG cannot hold -1, and has white in its place.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_labels(torch.tensor([[0, 1, -1]]), f"{folder}/labels.npy")
        ...     np.load(f"{folder}/labels.npy").tolist()
        [[0, 1, -1]]
    """
    from PIL import Image
    from tifffile import imwrite

    check_target(path, overwrite=overwrite, labels=True)
    labels = indices.cpu().numpy()
    masked, highest = labels.min() < 0, int(labels.max())
    with _atomic(Path(path), overwrite) as draft:
        if draft.suffix == ".npy":
            np.save(draft, labels)
        elif draft.suffix == ".png":
            if highest + masked > 65535:
                raise ValueError(f"a PNG cannot hold the label {highest}; use .tif or .npy")
            Image.fromarray(labels.astype(np.uint8 if highest + masked < 256 else np.uint16)).save(draft)
        else:
            dtype = np.promote_types(np.min_scalar_type(highest), np.int8 if masked else np.uint8)
            tags: list[Any] = [*georeference, *([(NODATA_TAG, 2, 0, "-1")] if masked else [])]
            imwrite(draft, labels.astype(dtype), extratags=tags, compression="zlib", metadata=None)


def check_target(path: Pathname, *, overwrite: bool, labels: bool = False) -> None:
    """Raise the error that writing to `path` would, so that a caller can fail before doing any work."""
    from PIL import Image

    path = Path(path)
    suffix = path.suffix.lower()
    if labels and suffix not in (".png", ".tif", ".tiff", ".npy"):
        raise ImageError(f"cannot write {path}: labels need an exact format (.png, .tif or .npy)")
    if not labels and Image.registered_extensions().get(suffix) not in Image.SAVE:
        raise ImageError(f"cannot write {path}: end the name in an image format, such as .png")
    check_free(path, overwrite)


@contextmanager
def _atomic(path: Path, overwrite: bool) -> Iterator[Path]:
    try:
        with atomic(path, overwrite) as draft:
            yield draft
    except (OSError, ValueError) as error:
        if isinstance(error, FileExistsError) and path.is_file():
            raise
        raise ImageError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error

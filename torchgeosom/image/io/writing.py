"""Writing images and label maps with Pillow, which is imported lazily."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from torch import Tensor

from ...files import Pathname, atomic, check_free
from ..color import to_uint8
from .reading import ImageError


def write_image(image: Tensor, path: Pathname, *, overwrite: bool = False) -> None:
    """Write `(C, H, W)`, uint8 or float in [0, 1], in the format that the suffix names."""
    from PIL import Image

    check_target(path, overwrite=overwrite)
    picture = Image.fromarray(to_uint8(image.detach()).permute(1, 2, 0).squeeze(2).cpu().numpy())
    with _atomic(Path(path)) as draft:
        picture.save(draft, lossless=True)  # WebP is lossy by default; other formats ignore this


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
def _atomic(path: Path) -> Iterator[Path]:
    try:
        with atomic(path, overwrite=True) as draft:
            yield draft
    except (OSError, ValueError) as error:
        raise ImageError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error

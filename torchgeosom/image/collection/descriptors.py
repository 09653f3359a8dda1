"""Finding image files, and computing their descriptors in parallel."""

import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...files import Pathname
from ..io.reading import ImageError, read_image
from ..io.workers import in_workers
from .color_layout import ColorLayout

# The names of the files that `torchgeosom cluster` writes.
RESULTS = r"clusters\.csv|map\.png|cluster-(\d+|noise)\.png|model\.pt|report\.html"
_CAMERA_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef", ".orf", ".raf", ".rw2"}
_DECODE_SIZE = 256  # a JPEG is decoded at no less than this size, which is 32 pixels for each cell
_BYTES_FOR_WORKERS = 4_000_000  # below this, starting worker processes takes longer than the work


class Listing(NamedTuple):
    images: list[Path]
    others: int  # the number of files without an image suffix
    errors: list[str]  # a line for each folder that could not be listed


class Described(NamedTuple):
    descriptors: Tensor  # (N, 12) for Color Layout
    paths: list[Path]  # of those N images
    errors: list[str]  # a line for each file that could not be read, with the cause


def find_images(folder: Pathname) -> Listing:
    """The files under `folder` whose suffix names an image format, in a fixed order.

    Hidden files and folders are left out, and so are the results of `torchgeosom cluster`. A linked folder
    is followed once.

    Example:
        >>> from torchgeosom.image import sample_photograph
        >>> sample_photograph() in find_images(sample_photograph().parent).images
        True
    """
    from PIL import Image

    mime_types = [(end, Image.MIME.get(kind, "")) for end, kind in Image.registered_extensions().items()]
    mime_types += mimetypes.types_map.items()
    suffixes = _CAMERA_SUFFIXES | {suffix for suffix, mime in mime_types if "image/" in mime}
    images: list[Path] = []
    errors: list[str] = []
    others, seen = 0, {os.path.realpath(folder)}
    for parent, folders, names in os.walk(
        folder,
        onerror=lambda error: errors.append(f"cannot read {error.filename}: {error.strerror}"),
        followlinks=True,
    ):
        here = Path(parent)
        visible = sorted((name for name in folders if name[0] != "."), reverse=True)
        real = {os.path.realpath(here / name): name for name in visible}
        folders[:] = sorted(name for path, name in real.items() if path not in seen)
        seen.update(real)
        results = {name for name in names if re.fullmatch(RESULTS, name)} if "clusters.csv" in names else ()
        names = sorted(name for name in names if name[0] != "." and name not in results)
        found = [here / name for name in names if name[name.rfind(".") :].lower() in suffixes]
        images += found
        others += len(names) - len(found)
    return Listing(images, others, errors)


def describe(paths: Sequence[Path], on_progress: Callable[[int], object] | None = None) -> Described:
    """Read the files in worker processes, and give each its Color Layout. A bad file does not stop the rest.

    Args:
        paths: Images of any sizes and formats.
        on_progress: Called with the number of files in each finished batch.

    Example:
        >>> from torchgeosom.image import sample_photograph
        >>> describe([sample_photograph()]).descriptors.shape
        torch.Size([1, 12])
    """
    sampled = [path.stat().st_size for path in paths[:: 1 + len(paths) // 64] if path.is_file()]
    size = 4096 + sum(sampled) / max(1, len(sampled))  # the mean size, plus an allowance for opening a file
    length = max(1, min(256, int(1e6 / size)))
    batches = [paths[start : start + length] for start in range(0, len(paths), length)]
    parts, errors = [np.empty((0, 12), np.float32)], []
    parallel = size * len(paths) > _BYTES_FOR_WORKERS
    for part, failures in in_workers(_describe_batch, batches, parallel):
        parts.append(part)
        errors += failures
        if on_progress:
            on_progress(len(part))
    descriptors = torch.from_numpy(np.concatenate(parts))
    read = ~descriptors[:, 0].isnan()
    read_paths = [path for path, ok in zip(paths, read.tolist(), strict=True) if ok]
    return Described(descriptors[read], read_paths, errors)


def _describe_batch(paths: Sequence[Path]) -> tuple[np.ndarray[Any, Any], list[str]]:
    """The descriptors, NaN for a file that fails, and the errors. Small images of one size go together."""
    layout, errors = ColorLayout(), []
    descriptors = torch.full((len(paths), 12), torch.nan, device="cpu")
    small: dict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
    for index, path in enumerate(paths):
        try:
            image = read_image(path, at_least=_DECODE_SIZE)
        except ImageError as error:
            errors.append(str(error))
            continue
        if image.numel() > 2**17:
            descriptors[index] = layout(image)
        else:
            small[image.shape][index] = image
    for images in small.values():
        descriptors[list(images)] = layout(torch.stack(list(images.values())))
    return descriptors.numpy(), errors

"""Many image files at once: finding them, and describing them on every core."""

import mimetypes
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..files import Pathname
from .files import ImageError, read_image
from .layout import ColorLayout

_CAMERA_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef", ".orf", ".raf", ".rw2"}
_DETAIL = 256  # a JPEG is decoded at no less than this size, which is 32 pixels for each cell
_BYTES_FOR_WORKERS = 4_000_000  # with less to read, starting them takes longer than the work


class Listing(NamedTuple):
    images: list[Path]
    others: int  # the number of files that are not images by their names
    errors: list[str]  # a line for each folder that could not be listed


class Described(NamedTuple):
    descriptors: Tensor  # (N, 12)
    paths: list[Path]  # of those N images
    errors: list[str]  # a line for each file that could not be read, with the cause


def find_images(folder: Pathname, skip: Pathname | None = None) -> Listing:
    """The files under `folder` whose suffix names an image format, in a fixed order.

    Hidden files and folders, and the folder `skip`, are left out. A linked folder is followed once.
    """
    from PIL import Image

    suffixes = {
        suffix
        for suffix, kind in Image.registered_extensions().items()
        if "image/" in Image.MIME.get(kind, "")
    }
    suffixes |= _CAMERA_SUFFIXES | {
        suffix for suffix, kind in mimetypes.types_map.items() if "image/" in kind
    }
    images: list[Path] = []
    errors: list[str] = []
    others, seen = 0, {os.path.realpath(folder), os.path.realpath(skip or folder)}
    for parent, folders, names in os.walk(
        folder,
        onerror=lambda error: errors.append(f"cannot read {error.filename}: {error.strerror}"),
        followlinks=True,
    ):
        here = Path(parent)
        real = {
            os.path.realpath(here / name): name for name in sorted(folders, reverse=True) if name[0] != "."
        }
        folders[:] = sorted(name for path, name in real.items() if path not in seen)
        seen.update(real)
        names = sorted(name for name in names if name[0] != ".")
        found = [here / name for name in names if name[name.rfind(".") :].lower() in suffixes]
        images, others = images + found, others + len(names) - len(found)
    return Listing(images, others, errors)


def describe(paths: Sequence[Path], on_progress: Callable[[int], object] | None = None) -> Described:
    """Read the files in worker processes, and give each its Color Layout. A bad file does not stop the rest.

    Args:
        paths: Images of any sizes and formats.
        on_progress: Is told how many more files are done, as they are.
    """
    probe = [path.stat().st_size + 4096 for path in paths[:: 1 + len(paths) // 64] if path.is_file()]
    size = sum(probe) / max(1, len(probe))
    workers = torch.get_num_threads() if size * len(paths) > _BYTES_FOR_WORKERS else 0
    batches = _Batches(paths, max(1, min(256, int(1e6 / (size or 1)))))
    loader = DataLoader(
        batches,
        batch_size=None,
        num_workers=workers * (workers > 1),
        collate_fn=_as_is,
        generator=torch.Generator(),
    )
    parts, errors = [np.empty((0, 12), np.float32)], []
    for part, failures in loader:
        parts.append(part)
        errors += failures
        if on_progress:
            on_progress(len(part))
    descriptors = torch.from_numpy(np.concatenate(parts))
    read = ~descriptors[:, 0].isnan()
    return Described(
        descriptors[read], [path for path, ok in zip(paths, read.tolist(), strict=True) if ok], errors
    )


class _Batches(Dataset[Any]):
    """Runs of files. Those of one size in a run are described together, which small images need."""

    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self._runs = [paths[start : start + size] for start in range(0, len(paths), size)]

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: int) -> tuple[np.ndarray[Any, Any], list[str]]:
        paths, layout, errors = self._runs[index], ColorLayout(), []
        descriptors = torch.full((len(paths), 12), torch.nan, device="cpu")
        small: dict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
        for place, path in enumerate(paths):
            try:
                image = read_image(path, at_least=_DETAIL)
            except ImageError as error:
                errors.append(str(error))
                continue
            if image.numel() > 2**17:
                descriptors[place] = layout(image)
            else:
                small[image.shape][place] = image
        for images in small.values():
            descriptors[list(images)] = layout(torch.stack(list(images.values())))
        return descriptors.numpy(), errors  # an array needs no shared memory, of which containers have little


def _as_is(item: Any) -> Any:
    return item

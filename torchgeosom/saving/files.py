"""A model's file, which is its `state_dict`."""

import inspect
import io
import sys
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ..files import Pathname, atomic
from .header import read_header
from .model import Model, rebuild

_DIRECTORY_ATTRIBUTE = 0x10
_ROWS = "reservoir", "remembered_", "examples"  # the buffers that hold a user's rows, which may have gaps
_MAX_EXPANSION = 100  # torch stores its members uncompressed


def save(model: Model, path: Pathname, *, overwrite: bool = False) -> None:
    """Write a fitted model's `state_dict` to a file, atomically.

    Example:
        >>> import tempfile
        >>> from torchgeosom import SOM
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(SOM((2, 2)).fit(torch.rand(50, 3)), f"{folder}/som.pt")
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be one of torchgeosom's, got {type(model).__name__}")
    if not model.fitted:
        raise RuntimeError(f"this {type(model).__name__} is not fitted, so there is nothing to save")
    with atomic(path, overwrite) as draft, draft.open("wb") as file:
        torch.save(model.state_dict(), file)


def load(path: Pathname, **settings: Any) -> Any:
    """Build the model that a file holds, with its settings, on the CPU. No code in the file is run.

    Args:
        path: The file.
        settings: Constructor arguments to use in place of the saved ones. A function has to be given again,
            as in `load(path, metric=f)`.

    Raises:
        ValueError: If the file is damaged, or holds something else.

    Example:
        >>> import tempfile
        >>> from torchgeosom import SOM
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(SOM((2, 2)).fit(torch.rand(50, 3)), f"{folder}/som.pt")
        ...     som = load(f"{folder}/som.pt")
        >>> type(som).__name__, som.weight.shape
        ('SOM', torch.Size([4, 3]))
    """
    with Path(path).open("rb") as file:
        try:
            _check_archive(file)
            state = torch.load(file, map_location="cpu", weights_only=True)
            read_header(state["header"])
            if any(
                value.nbytes > value.untyped_storage().nbytes()
                for value in state.values()
                if torch.is_tensor(value)
            ):
                raise ValueError("a tensor is larger than its data")
        except Exception as error:  # zipfile, pickle and json each have their own
            raise ValueError(f"{path} is damaged, or is not a saved torchgeosom model") from error
    inspect.getmembers(sys.modules["torchgeosom"])  # defines the model classes, which load lazily
    try:
        with torch.device("cpu"):
            model = rebuild(state, **settings)
        model.load_state_dict(state)
        for name, value in model.named_buffers():
            gaps = value.isnan()
            if name == "weight" and model.geometry.missing:  # A column that had no value is NaN throughout.
                gaps = gaps & ~gaps.all(0)
            if gaps.any() and not name.startswith(_ROWS):
                raise ValueError(f"its {name} holds NaN")
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load {path}: {cause}") from error
    return model


def _check_archive(file: BinaryIO) -> None:
    """torch writes checksums but does not verify them, and it skips a member that is marked a directory."""
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        members = archive.infolist()
        has_checksums = any(member.CRC for member in members)
        has_directory = any(member.external_attr & _DIRECTORY_ATTRIBUTE for member in members)
        if sum(member.file_size for member in members) > _MAX_EXPANSION * file.seek(0, io.SEEK_END):
            raise zipfile.BadZipFile("it expands far beyond its size")
        if has_directory or (has_checksums and archive.testzip()):
            raise zipfile.BadZipFile("a member has changed since it was written")
    file.seek(0)

"""A map's file: its `state_dict`, whose header says how to build the module again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..files import Pathname, atomic
from ..state import check_format
from .base import Map, read_header


def save(som: Map, path: Pathname, *, overwrite: bool = False) -> None:
    """Write a fitted map's `state_dict`, whole or not at all."""
    som._require_fit(som.weight)
    with atomic(path, overwrite) as draft:
        torch.save(som.state_dict(), draft)


def load(path: Pathname) -> Map:
    """Build the map that a file holds, with its settings, on the CPU. No code in the file is run.

    Raises:
        ValueError: If the file is damaged, or holds something else.
    """
    with Path(path).open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            header = read_header(state["header"])
        except Exception as error:  # torch has many ways to say so
            raise ValueError(f"{path} is damaged, or is not a saved torchgeosom map") from error
    try:
        check_format(state["format"])
        kind = {kind.__name__: kind for kind in _descendants(Map)}[header["class"]]
        with torch.device("cpu"):
            som = kind(**header["settings"])
        som.load_state_dict(state)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {type(error).__name__}: {error}") from error
    return som


def _descendants(kind: Any) -> Iterator[type[Map]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)

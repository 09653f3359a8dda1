"""Parsing and writing palettes: lists of colours, and hex, JSON and GIMP files."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.arrays import as_numbers, to_tensor
from ...files import Pathname, atomic, check_free
from ..color import to_uint8
from ..histogram import Histogram
from .reading import read_image

Colors = Any  # names or hex codes; or rows of 1 to 4 channels, as integers up to 255 or floats up to 1

TEXT_SUFFIXES = ".hex", ".txt", ".json", ".gpl"


def as_rgba(name: str, colors: Colors, most: float = math.inf) -> Tensor:
    """Colours in any form as `(K, 4)` uint8, on the CPU."""
    colors = [colors] if isinstance(colors, str) else colors
    if len(colors) > most:
        raise ValueError(f"{name} can have {most} colours at most, got {len(colors)}")
    if isinstance(colors, Sequence) and any(isinstance(color, str) for color in colors):
        parsed = [_parse_color(name, color) if isinstance(color, str) else color for color in colors]
        return torch.cat([as_rgba(name, [color]) for color in parsed])
    if not len(colors):
        return torch.empty(0, 4, dtype=torch.uint8, device="cpu")
    array = as_numbers(name, colors)
    values = to_tensor(array, torch.float64, torch.device("cpu"))
    maximum = 1 if "float" in str(array.dtype) else 255
    if values.ndim != 2 or not 1 <= values.shape[1] <= 4 or not 0 <= values.min() <= values.max() <= maximum:
        raise ValueError(f"{name} must be rows of 1 to 4 channels from 0 to {maximum}, got {colors!r:.80}")
    rows = to_uint8(values / maximum)
    rows = rows if rows.shape[1] > 2 else torch.cat([rows[:, :1], rows[:, :1], rows], 1)
    return pad(rows, (0, 4 - rows.shape[1]), value=255)


def _parse_color(name: str, text: str) -> tuple[int, ...]:
    from PIL import ImageColor

    text = text.strip()
    try:
        return ImageColor.getrgb(f"#{text}" if re.fullmatch(r"([0-9a-fA-F]{2}){3,4}", text) else text)
    except ValueError:
        raise ValueError(f"{name} must hold colours such as '#ff8000' or 'red', got {text!r:.40}") from None


def read_palette(path: Pathname) -> Tensor:
    """Read `.hex` or `.txt` with one colour per line, a `.json` list, a GIMP `.gpl`, or an image's colours.

    Returns:
        `(K, 4)` uint8.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_palette(["red", "#0080ff"], f"{folder}/palette.hex")
        ...     read_palette(f"{folder}/palette.hex").tolist()
        [[255, 0, 0, 255], [0, 128, 255, 255]]
    """
    suffix = Path(path).suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        return as_rgba(str(path), Histogram(read_image(path).flatten(1)).colors)
    try:
        text = Path(path).read_text("utf-8-sig")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if suffix == ".gpl":
            width = 4 if "Channels: RGBA" in lines else 3
            rows = [line.split()[:width] for line in lines if not re.match(r"#|GIMP Palette|\w+:", line)]
            return as_rgba("it", [[int(value) for value in row] for row in rows])
        return as_rgba("it", json.loads(text) if suffix == ".json" else lines)
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot read the palette {path}: {error}") from None


def check_palette_target(path: Pathname, *, overwrite: bool) -> None:
    if Path(path).suffix.lower() not in TEXT_SUFFIXES:
        raise ValueError(f"cannot write {path}: a palette's suffix must be one of {', '.join(TEXT_SUFFIXES)}")
    check_free(path, overwrite)


def write_palette(palette: Colors, path: Pathname, *, overwrite: bool = False) -> None:
    """Write a palette as hex lines, JSON or GIMP's format, by the suffix. Alpha is written only if needed.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_palette(["red", [0, 128, 255]], f"{folder}/palette.hex")
        ...     Path(folder, "palette.hex").read_text().split()
        ['#ff0000', '#0080ff']
    """
    check_palette_target(path, overwrite=overwrite)
    colors = as_rgba("palette", palette)
    opaque = bool((colors[:, 3] == 255).all())
    rows = colors[:, : 3 if opaque else 4].tolist()
    codes = [f"#{bytes(row).hex()}" for row in rows]
    suffix = Path(path).suffix.lower()
    if suffix == ".gpl":
        lines = ["GIMP Palette", "Name: torchgeosom"]
        lines += ["#"] if opaque else ["Channels: RGBA", "#"]
        for row, code in zip(rows, codes, strict=True):
            lines.append(" ".join(f"{value:3}" for value in row) + f"\t{code}")
    else:
        lines = [json.dumps(codes)] if suffix == ".json" else codes
    with atomic(path, overwrite) as draft:
        draft.write_text("\n".join(lines) + "\n", "utf-8")

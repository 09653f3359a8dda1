"""The columns that the page shows, from a frame, a list of texts or of image files, or an array of images."""

import base64
import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import narwhals
import numpy as np
import pyarrow
from torch import Tensor

from ..data.arrays import is_gap
from ..data.lazy import NDArray
from ..image.color import to_uint8, visible
from ..image.io.reading import ImageError, read_image
from ..image.io.workers import in_threads
from ..tables import frames
from ..tables.columns import Cells

_CHARACTERS = 500  # A longer text is cut off.
_THUMBNAIL = 96  # pixels


class Field(NamedTuple):
    kind: Literal["number", "time", "category", "text", "image"]
    column: Any  # an Arrow array; for images, a NumPy array of paths or of `(H, W, C)` uint8

    def values(self, rows: NDArray) -> list[Any]:
        """These rows' values as JSON takes them, with None for a gap. A time is in seconds."""
        if self.kind == "image":
            return list(in_threads(_thumbnail, list(self.column[rows])))
        if self.kind in ("number", "time"):
            numbers = frames.numbers(self.column.take(rows))
            return [json_number(value, 7 if numbers.itemsize == 4 else 10) for value in numbers.tolist()]
        texts = self.column.take(rows).to_pylist()
        return [f"{text[:_CHARACTERS]}…" if len(text or "") > _CHARACTERS else text for text in texts]

    def as_labels(self) -> "Field":
        """The field as categories, if it holds a few recurring integers that count up from about zero."""
        values: Any = np.unique(frames.numbers(self.column.drop_null())) if self.kind == "number" else []
        are_few = 0 < len(values) <= min(frames.MAX_CATEGORIES, len(self.column) // 2)
        if are_few and np.isin(values, np.arange(-1, len(values) + 1)).all():
            return Field("category", frames.text(self.column))
        return self


def json_number(value: float, digits: int = 10) -> float | None:
    """The value with so many significant digits, unless it is whole; or None if it is not finite."""
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None


def take(x: Any, rows: NDArray | slice) -> Any:
    """Some rows of a frame, an array or a list."""
    if frames.is_frame(x):
        return narwhals.from_native(x, eager_only=True)[rows, :].to_native()
    if isinstance(x, pyarrow.Array | pyarrow.ChunkedArray):
        return x.take(rows)
    if isinstance(x, list | tuple):
        return [x[row] for row in np.arange(len(x))[rows]]
    return (np.asarray(x) if hasattr(x, "to_numpy") else x)[rows]


def read_fields(source: Any, rows: NDArray, count: int, images: bool = False) -> dict[str, Field]:
    """The `rows` of a frame, a dict of columns or one column. With `images`, paths get thumbnails."""
    if frames.is_frame(source):
        parts = {"": source}
    else:
        parts = dict(source) if isinstance(source, Mapping) else {getattr(source, "name", None) or "": source}
    columns: dict[str, Any] = {}
    for name, part in parts.items():
        if len(part) != count:
            raise ValueError(f"what is shown must have {count} rows, as x does, got {len(part)}")
        part = take(part, rows)
        columns |= frames.frame_columns(part) if frames.is_frame(part) else {str(name): part}
    fields: dict[str, Field] = {}
    for name, column in columns.items():
        fields |= _fields(name, column, images)
    return fields


def _fields(name: str, values: Any, images: bool) -> dict[str, Field]:
    is_arrow = isinstance(values, pyarrow.Array | pyarrow.ChunkedArray)
    if not is_arrow and isinstance(values[0], Tensor | np.ndarray):
        values = np.stack([row.detach().cpu().numpy() if isinstance(row, Tensor) else row for row in values])
        if values.ndim > 1:
            return {name or "image": Field("image", _as_pixels(values))}
    if images and any(map(_is_image_file, values[:10].to_pylist() if is_arrow else values[:10])):
        paths = ["" if is_gap(path) else str(path) for path in (values.to_pylist() if is_arrow else values)]
        start = os.path.commonprefix([path for path in paths if path]).rfind(os.sep) + 1  # noqa: RUF071
        files = [path[start:] for path in paths]
        fields = {"image": Field("image", np.array(paths, object)), name or "file": _typed(files, "text")}
        folders = [file.rpartition(os.sep)[0] for file in files]
        return fields | ({"folder": _typed(folders)} if any(folders) else {})
    field = _typed(values)
    return {name or ("text" if field.kind == "text" else "label"): field}


def _typed(values: Any, kind: Literal["text"] | None = None) -> Field:
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        values = list(map(_plain, values))
    column = pyarrow.chunked_array([frames.from_values(values)]) if not hasattr(values, "type") else values
    if kind is None and (cells := Cells(column)).plain is not None and frames.is_time(cells.plain):
        return Field("number" if pyarrow.types.is_duration(cells.plain.type) else "time", cells.plain)
    if kind is None and cells.kind == "numbers":
        numbers, stray_word = cells.parse(cells.decimal_mark or ".")
        # A float would round a long identifier, so that stays text.
        is_long = not pyarrow.types.is_floating(column.type) and (abs(frames.numbers(numbers)) >= 2**53).any()
        if stray_word < 0 and not is_long:
            return Field("number", numbers)
    return Field("category" if kind is None and cells.kind == "categories" else "text", frames.text(column))


def _plain(value: Any) -> Any:
    """A value that Arrow takes. A file's name can hold bytes that are not UTF-8, which it refuses."""
    if isinstance(value, str | Path):
        return str(value).encode(errors="replace").decode()
    return None if is_gap(value) else value


def _as_pixels(images: NDArray) -> NDArray:
    """`(N, H, W, C)` uint8, from images with their channels first, last or absent, in any range."""
    shape, images = images.shape, images[..., None] if images.ndim == 3 else images
    if images.ndim == 4 and images.shape[-1] not in (1, 3, 4):
        images = np.moveaxis(images, 1, -1)
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4):
        raise ValueError(f"an array to show must be (N,), (N, H, W) or (N, C, H, W), got rows of {shape[1:]}")
    if images.dtype == np.uint8:
        return images
    low, high = min(0.0, float(np.nanmin(images))), max(1.0, float(np.nanmax(images)))
    return np.nan_to_num((images - low) * (255 / (high - low))).astype(np.uint8)


def _is_image_file(value: Any) -> bool:
    return isinstance(value, str | Path) and os.path.isfile(value) and bool(_thumbnail(str(value)))  # noqa: PTH113


def _thumbnail(image: str | NDArray) -> str | None:
    """A small copy as a data URL, or None for a file that cannot be read."""
    from PIL import Image

    if isinstance(image, str):
        try:
            image = to_uint8(visible(read_image(image, at_least=_THUMBNAIL))).permute(1, 2, 0).cpu().numpy()
        except ImageError:
            return None
    small = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    small.save(file := io.BytesIO(), "webp", quality=75, method=2, lossless=max(small.size) <= 16)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"

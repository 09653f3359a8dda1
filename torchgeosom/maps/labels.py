"""Classes, as users give them and get them back: integers or names, with gaps for unlabelled rows."""

from typing import Any

import numpy as np
from torch import Tensor

from ..data.arrays import ArrayLike, as_labels, known_labels
from ..data.samples import Samples


def named_classes(labels: Tensor, names: list[str] | None) -> Any:
    """`labels`, or a NumPy array of their names if the classes have any. The name of -1 is empty."""
    return labels if names is None else np.array([*names, ""])[labels.cpu().numpy()]


def numbered_classes(
    y: ArrayLike, data: Samples, unknown: int | None = None
) -> tuple[list[str] | None, Tensor, Tensor]:
    """The classes' names if they are text, the distinct classes, and each row's index among those or -1."""
    if not data.random_access or data.group.distributed:
        raise ValueError("labels cannot be matched to a DataLoader's rows or to shards: pass an array")
    if (shape := tuple(np.shape(y))) != data.leading_shape:
        raise ValueError(f"y must have one label a row, {data.leading_shape}, and some rows, got {shape}")
    names, labels, known = known_labels(y, unknown)
    classes, index = as_labels("y", labels, (len(labels),), data.device).unique(return_inverse=True)
    known = known.to(data.device)
    return names, classes, index.new_full(known.shape, -1).masked_scatter(known, index)


def numbered_groups(by: ArrayLike, data: Samples) -> tuple[int, Tensor]:
    """The number of distinct values in `by`, such as names, doses or dates, and each row's index or -1."""
    if (shape := tuple(np.shape(by))) != data.leading_shape:
        raise ValueError(f"by must have one group a row, {data.leading_shape}, got {shape}")
    if (values := np.asarray(by.cpu() if isinstance(by, Tensor) else by)).dtype.kind in "fmM":
        by = np.where(values == values, np.unique(values, return_inverse=True)[1].reshape(shape), np.nan)
    _, groups, index = numbered_classes(by, data)
    return len(groups), index

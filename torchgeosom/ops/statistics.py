"""The median and the principal axes of a point cloud."""

import torch
from torch import Tensor

from .runtime import has_float64, is_exporting


def principal_axes(x: Tensor, sketch: Tensor | None = None, steps: int = 2) -> tuple[Tensor, Tensor]:
    """The eigenvalues of `x.T @ x`, descending, and its eigenvectors as columns, each with a fixed sign.

    With a `sketch` `(D, R)` of random numbers, only the R leading ones are approximated, by `steps` power
    iterations. In many dimensions that is much faster than the whole decomposition.
    """
    if sketch is not None:
        for _ in range(steps):
            sketch = torch.linalg.qr(x.T @ (x @ sketch)).Q
        x = x @ sketch
    wide = (x if has_float64(x.device) else x.cpu()).double()
    values, axes = (part.flip(-1).to(x.dtype).to(x.device) for part in torch.linalg.eigh(wide.T @ wide))
    axes = axes if sketch is None else sketch @ axes
    return values.clamp_(min=0), axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()


def median(x: Tensor) -> Tensor:
    """Each column's lower median, leaving out NaN.

    It sorts when exporting, since ONNX has no median, and on a GPU, where `use_deterministic_algorithms`
    refuses torch's median.
    """
    if x.is_cpu and not is_exporting():
        return x.nanmedian(0).values
    index = ((~x.isnan()).sum(0, keepdim=True) - 1).clamp_(min=0) // 2
    return sort_nan_last(x, 0)[0].gather(0, index)[0]


def sort_nan_last(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """`x.sort(dim)` with NaN last. CUDA would put a NaN first if its sign bit is set, as by NumPy's 0 / 0."""
    return (x if x.is_cpu else x.masked_fill(x.isnan(), torch.nan)).sort(dim)

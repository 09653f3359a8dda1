"""The median and the principal axes of a point cloud."""

import torch
from torch import Tensor


def principal_axes(x: Tensor, sketch: Tensor | None = None, steps: int = 2) -> tuple[Tensor, Tensor]:
    """The eigenvalues of `x.T @ x`, descending, and its eigenvectors as columns, each with a fixed sign.

    With a `sketch` `(D, R)` of random numbers, about the R leading ones are found by `steps` power steps,
    which in many dimensions is much faster than the whole spectrum.
    """
    if sketch is not None:
        for _ in range(steps):
            sketch = torch.linalg.qr(x.T @ (x @ sketch)).Q
        x = x @ sketch
    values, axes = torch.linalg.eigh(x.double().T @ x.double())
    values, axes = values.flip(0).clamp_(min=0).to(x.dtype), axes.flip(1).to(x.dtype)
    axes = axes if sketch is None else sketch @ axes
    return values, axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()


def median(x: Tensor) -> Tensor:
    """Each column's lower median, leaving out NaN.

    It sorts for ONNX, which has no median, and on a GPU, whose median `use_deterministic_algorithms` refuses.
    """
    if x.is_cpu and not torch.compiler.is_exporting():
        return x.nanmedian(0).values
    index = ((~x.isnan()).sum(0, keepdim=True) - 1).clamp_(min=0) // 2
    return x.sort(0).values.gather(0, index)[0]

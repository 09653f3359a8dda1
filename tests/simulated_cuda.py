"""A stand-in for a CUDA device, which computes on the CPU and keeps a GPU's rules.

Inside `SimulatedCuda()`, a tensor that is sent to "cuda" says that it is there, so the library takes its GPU
branches. Mixing it with a host tensor fails, as does handing it to NumPy. Whatever would make the host wait,
and whatever a GPU does in no fixed order, is noted. Triton kernels give way to plain formulas.

It shows nothing about speed, and little about which operations CUDA implements for which dtypes.
"""

import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchgeosom.image.quantization import bins
from torchgeosom.lattice import grid
from torchgeosom.ops import sync
from torchgeosom.ops.dispatch import KernelDispatch
from torchgeosom.ops.sums import cells

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")

# Operations whose result, or its size, the host must read.
_WAITING = {
    *(
        "_local_scalar_dense",
        "equal",
        "is_nonzero",
        "item",
        "allclose",
        "nonzero",
        "nonzero_numpy",
        "argwhere",
    ),
    *("masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount", "one_hot"),
    *("_linalg_check_errors", "_linalg_eigh", "linalg_eigh", "linalg_eigvalsh", "_linalg_svd", "linalg_svd"),
}
_KEPT_BY_DEVICE = sync.constant, bins._spaced_bits, grid._sites
_PRODUCTS = {"mm", "mv", "bmm", "dot", "addmm"}
_ATOMIC = {"index_add", "index_add_", "scatter_add", "scatter_add_"}
_INDEXING = {"__getitem__", "__setitem__"}
_FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(result, gpu=True):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = gpu
    return result


def _is_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type in ("cuda", "mps")


class SimulatedCuda(TorchFunctionMode):
    """See the module.

    Args:
        triton: False runs the kernels' torch forms, as on Windows.
        kind: "mps" stands for Apple's GPUs instead, which have neither float64 nor Triton.

    Attributes:
        waits: Where the host waited for the GPU, each as "operation at file:line".
        unordered: Likewise, where floats were summed in no fixed order.
    """

    def __init__(self, triton=True, kind="cuda"):
        super().__init__()
        self.triton, self.device = triton, torch.device(kind, 0)
        self.waits, self.unordered = [], []

    def __enter__(self):
        self._patches = stack = ExitStack()
        for kept in _KEPT_BY_DEVICE:  # a real GPU must not get the stand-in's, nor this a real GPU's
            kept.cache_clear()
            stack.callback(kept.cache_clear)
        stack.enter_context(
            patch.multiple(
                torch.cuda,
                device_count=lambda: 1,
                current_stream=Mock(),
                device=lambda _: nullcontext(),
            )
        )
        stack.enter_context(patch.object(KernelDispatch, "checked", lambda twin, *_: self._kernel(twin.name)))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    @contextmanager
    def no_waiting(self):
        self.waits.clear()
        yield
        if self.waits:
            raise RuntimeError(f"the host waited for the GPU: {sorted(set(self.waits))}")

    @contextmanager
    def may_wait(self):
        before = list(self.waits)
        yield
        self.waits[:] = before

    def note(self, events, what):
        frames = [
            one for one in traceback.extract_stack() if "torchgeosom" in Path(one.filename).parts[-3:-1]
        ]
        event = f"{what} at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else what
        events.append(event)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        given = _tensors([args, kwargs])
        gpu = any(map(_on_gpu, given))
        if name == "__get__":
            facts = {"device": self.device, "is_cuda": self.device.type == "cuda", "is_cpu": False}
            if gpu and (fact := function.__self__.__name__) in (*facts, "grad"):
                return facts[fact] if fact in facts else _placed(function(*args))
            return function(*args)
        if name in ("to", "cpu", "cuda"):
            return self._moved(args[0], *self._destination(name, args, kwargs))
        if name == "__deepcopy__":
            return _placed(args[0].clone(), _on_gpu(args[0]))
        kwargs.pop("pin_memory", None)
        if name in ("device", "__set__", "_parse_to", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        if (device := kwargs.get("device")) is not None:
            if name == "as_tensor" and isinstance(args[0], Tensor):
                return self._moved(args[0], device, kwargs.get("dtype"), False)
            gpu = _is_gpu(device)
            kwargs["device"] = CPU if gpu else device
        if not gpu:
            return function(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError("expected a 'cuda' device type for generator but found 'cpu'")
        self._check(name, args, given)
        with _Operations(self):
            result = function(*args, **kwargs)
        return result if name == "copy_" else _placed(self._supported(name, result))

    def _supported(self, name, result):
        if self.device.type == "mps" and any(one.dtype == torch.float64 for one in _tensors(result)):
            raise TypeError(f"{name}: the MPS framework doesn't support float64")
        return result

    def _check(self, name, args, given):
        strays = [one for one in given if one.ndim and not _on_gpu(one)]
        if name in _INDEXING:
            index = tree_leaves(args[1], is_leaf=lambda one: isinstance(one, list))
            if not _on_gpu(args[0]) and any(map(_on_gpu, _tensors(index))):
                raise RuntimeError("indices should be either on cpu or on the same device")
            picks = [one for one in index if isinstance(one, Tensor | list)]
            masks = [one for one in _tensors(index) if one.dtype == torch.bool]
            number = name == "__setitem__" and picks and not isinstance(args[2], Tensor)
            if strays or masks or number or any(isinstance(one, list) for one in picks):
                self.note(self.waits, name)
        elif name in ("tolist", *_FROM_PYTHON) or (name == "copy_" and not all(map(_on_gpu, given))):
            self.note(self.waits, name)
        elif strays and name not in ("expand_as", "view_as", "type_as"):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")

    @staticmethod
    def _destination(name, args, kwargs):
        if name != "to":
            return CPU if name == "cpu" else GPU, None, False
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
        device = GPU if len(args) > 1 and isinstance(args[1], Tensor) and _on_gpu(args[1]) else device
        return device, dtype, non_blocking, copy

    def _moved(self, tensor, device, dtype, non_blocking, copy=False):
        here = _on_gpu(tensor)
        there = here if device is None else _is_gpu(device)
        if here != there and not (there and non_blocking):
            self.note(self.waits, "a copy to the GPU" if there else "a copy to the host")
        with _Operations(self) if there else nullcontext():
            moved = tensor.to(None if there else device, dtype, copy=copy or here != there)
        return moved if moved.is_meta else _placed(self._supported("to", moved) if there else moved, there)

    def _kernel(self, name):
        def launch(*args):
            with torch._C.DisableTorchFunction(), _Operations(self):
                return _placed(_KERNELS[name](*args))

        return launch if self.triton else None


class _Operations(TorchDispatchMode):
    """Sees what one call on the GPU comes down to."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, function.overloadpacket.__name__
        with self, torch._C.DisableTorchFunction():
            if (parts := function.decompose(*args, **kwargs)) is not NotImplemented:
                return parts
        if name in _WAITING or (name == "repeat_interleave" and kwargs.get("output_size") is None):
            gpu.note(gpu.waits, name)
        if name in _PRODUCTS and not args[-1].is_floating_point():
            raise RuntimeError(f"{name} is not implemented for integers on CUDA")
        if name in ("median", "nanmedian") and len(args) > 1:  # its indices are
            gpu.note(gpu.unordered, name)
        one_run = name in ("cumsum", "cumsum_") and args[0].numel() == args[0].shape[args[1]]
        if (name in _ATOMIC or one_run) and args[0].is_floating_point():
            gpu.note(gpu.unordered, name)
        with torch._C.DisableTorchFunction():
            if name == "sort" and args[0].is_floating_point():
                return _sort(function, *args, **kwargs)
            return function(*args, **kwargs)


def _sort(sort, x, *args, **kwargs):
    """CUDA's radix sort puts a NaN first if its sign bit is set."""
    order = sort(x.masked_fill(x.isnan() & x.signbit(), -torch.inf), *args, **kwargs)[1]
    return x.gather(args[0] if args else kwargs.get("dim", -1), order), order


def _search(x, codebook, k, missing, order=2):
    rows, units = x.double() - codebook[0], codebook.double() - codebook[0]
    if order == 1:
        scores = (rows[:, None] - units).abs().nansum(2)
    else:
        scores = (~rows.isnan()).double() @ units.square().T - 2 * rows.nan_to_num() @ units.T
    return scores.min(1, keepdim=True).indices if k == 1 else scores.argsort(dim=1, stable=True)[:, :k]


def _lower(out, a, b, columns):
    for step in range(a.shape[1]):
        torch.minimum(out, a[:, step, None] + b[step if columns is None else columns[:, step]], out=out)
    return out


def _log_mixture(x, means, whitening, bias):
    white = torch.einsum("mij,nmj->nmi", whitening, x[:, None] - means)
    return (bias - white.square().sum(2)).mul(0.6931471805599453).logsumexp(1)


_KERNELS = {
    "search": _search,
    "min_plus_": _lower,
    "log_mixture": _log_mixture,
    "add_to_cells": cells._add_in_fixed_point,
}

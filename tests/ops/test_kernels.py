import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from benchmarks.gpu_checks import VARIANTS
from torchgeosom.ops import dispatch as dispatch_module
from torchgeosom.ops.dispatch import KernelDispatch, KernelWarning
from torchgeosom.ops.paths import minplus
from torchgeosom.ops.search import euclidean as search
from torchgeosom.ops.sums import cells

CPU = torch.device("cpu")


def test_kernels_match_the_torch_versions(device, simulated):
    pytest.importorskip("triton")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("kernel_checks.py"),
    ]
    environment = os.environ | {"TRITON_INTERPRET": str(int(device.type == "cpu" or simulated))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


TARGETS = {f"sm_{arch}": ("cuda", arch, 32) for arch in (75, 80, 89, 90, 120)} | {
    "rocm": ("hip", "gfx942", 64)
}


@pytest.fixture(params=TARGETS)
def compiled(request, monkeypatch):
    """Makes each launch compile for a GPU that is not here. Gives the compiled kernels, by their hashes."""
    pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, jit

    target, launch, kernels = GPUTarget(*TARGETS[request.param]), JITFunction.run, {}

    def compile_only(function, *args, warmup, **kwargs):
        kernel = launch(function, *args, warmup=True, **kwargs)
        kernels[kernel.hash] = kernel

    # The name of the device keeps each target's kernels apart from the others, and from a real GPU's.
    gpu = Mock(get_current_target=lambda: target, get_current_device=lambda: request.param)
    monkeypatch.setattr(jit, "driver", Mock(active=gpu))
    monkeypatch.setattr(JITFunction, "run", compile_only)
    monkeypatch.setattr(torch.version, "hip", "7" if target.backend == "hip" else None)
    return kernels


def kernel_of(dispatch):
    return getattr(import_module(f"torchgeosom.ops.{dispatch.module}"), dispatch.name)


def launch_on_awkward_inputs(dispatch, variant, size):
    """Sizes of 1 and multiples of 16, and a slice that is not aligned, are what Triton would compile anew."""
    kernel = kernel_of(dispatch)
    if dispatch is search.KERNEL:
        features, k, *options = variant
        rows = torch.ones(size * features + 1)[1:].view(size, features)
        kernel(rows, torch.ones(size + k - 1, features), 1 if k == 1 else 16, *options)
    elif dispatch is cells.KERNEL:
        kernel(*(torch.zeros(2, size, 3, dtype=dtype)[1:] for dtype in variant))
    elif dispatch is minplus.KERNEL:
        out, a, b = torch.ones(3, size, size)
        kernel(out.T, a, b, a.long() if variant[0] else None)
    else:
        x = torch.ones(size + 1, *variant)[1:]
        kernel(x, x, torch.ones(size, *variant, *variant), torch.ones(size))


def test_the_variants_that_are_checked_compile_and_are_those_that_run(compiled):
    for dispatch, variant in VARIANTS.values():
        compiled.clear()
        dispatch.agrees(kernel_of(dispatch), CPU, *variant)
        checked = dict(compiled)
        compiled.clear()
        for size in 1, 32, 33:
            launch_on_awkward_inputs(dispatch, variant, size)
        assert checked
        assert compiled.keys() == checked.keys()
        for kernel in checked.values():
            assert kernel.metadata.shared <= 64 * 1024  # what the smallest of these GPUs has
            products = [line for line in kernel.asm["ttir"].splitlines() if re.search(r"muli.*xi32", line)]
            assert all("cst" in line for line in products), "a 32-bit offset could overflow"


@pytest.fixture
def dispatch(monkeypatch):
    """A stand-in for a kernel, `torch.neg`, whose check passes and is recorded."""
    monkeypatch.setattr(dispatch_module, "_reported", set())
    monkeypatch.setattr(cells, "negate", Mock(side_effect=torch.neg), raising=False)
    return KernelDispatch("sums.cells", "negate", Mock(return_value=True))


@pytest.mark.parametrize("name", VARIANTS)
def test_the_check_refuses_a_wrong_kernel(name):
    dispatch, variant = VARIANTS[name]
    assert not dispatch.agrees(lambda *given: torch.zeros(()), CPU, *variant)


def test_each_variant_is_checked_once_and_one_that_disagrees_is_off_alone(dispatch):
    dispatch.agrees.side_effect = lambda kernel, device, width: width == 3
    with pytest.warns(KernelWarning, match="disagrees") as warned:
        found = [dispatch.run(CPU, (width,), torch.ones(())) for width in (3, 4, 5, 4, 3)]
    assert found == [-1, None, None, None, -1]
    assert (len(warned), dispatch.agrees.call_count) == (1, 3)


def test_a_launch_that_fails_after_the_check_falls_back(dispatch):
    cells.negate.side_effect = RuntimeError("out of resources")
    with pytest.warns(KernelWarning, match="out of resources"):
        assert [dispatch.run(CPU, (), 1), dispatch.run(CPU, (), 1)] == [None, None]
    assert cells.negate.call_count == 1


def test_without_triton_all_kernels_share_one_warning(dispatch):
    absent = [KernelDispatch("absent", name, dispatch.agrees) for name in ("search", "sums")]
    with pytest.warns(KernelWarning, match="ModuleNotFoundError") as warned:
        assert [one.run(CPU, ()) for one in absent] == [None, None]
    assert len(warned) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.OutOfMemoryError])
def test_ctrl_c_or_a_full_gpu_during_the_check_leaves_the_kernel_on(error, dispatch):
    dispatch.agrees.side_effect = [error, True]
    with pytest.raises(error):
        dispatch.run(CPU, (), torch.ones(()))
    assert dispatch.run(CPU, (), torch.ones(())) == -1

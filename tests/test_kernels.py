import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from torchgeosom.ops import cells, minplus, search

CPU = torch.device("cpu")


def test_the_kernels_equal_their_torch_forms(device):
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
    environment = os.environ | {"TRITON_INTERPRET": str(int(device.type == "cpu"))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


def compiled(kernel, pointers, constants, capability):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    signature = {
        name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names
    }
    return triton.compile(
        ASTSource(kernel, signature, constants), target=GPUTarget("cuda", capability, 32)
    ).asm


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile(capability):
    pytest.importorskip("triton")
    from torchgeosom.ops import minplus_triton, search_triton

    pointers = dict.fromkeys(
        ["x", "units", "centred", "norms", "centre", "inverse", "out", "a", "b"], "*fp32"
    )
    pointers |= {"found": "*i64", "places": "*i64"}
    for features in 3, 34:
        code = compiled(search_triton.search_kernel, pointers, search_triton.tile_shape(features), capability)
        assert code["cubin"]
        assert ("mma" in code["ptx"]) == (features > 16)
        assert not [line for line in code["ttir"].splitlines() if "arith.muli" in line and "xi32" in line]
    for sparse in False, True:
        assert compiled(
            minplus_triton.min_plus_kernel, pointers, {"SPARSE": sparse, **minplus_triton.TILE}, capability
        )["cubin"]


@pytest.mark.parametrize("twin", [search.KERNEL, minplus.KERNEL], ids=["search", "min-plus"])
def test_a_kernel_that_is_wrong_or_missing_is_off_after_one_warning(twin, recwarn):
    assert not twin.agrees(lambda first, *_: torch.zeros_like(first), CPU)
    wrong = replace(twin, module="cells", name="cell_sums", agrees=lambda *_: False, _tried={})
    for broken in wrong, replace(twin, module="absent", _tried={}):
        assert broken.checked(CPU) is broken.checked(CPU) is None
    assert [str(one.message).split(": ")[1][:12] for one in recwarn] == ["it disagrees", "ModuleNotFou"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fixed_point_sums_do_not_depend_on_the_order(dtype):
    cell, order = torch.randint(6, (5000,)), torch.randperm(5000)
    values = (
        torch.randn(5000, 3, dtype=dtype) * torch.tensor([1e-20, 1, 1e20, 0, 1, 1], dtype=dtype)[cell, None]
    )
    sums = cells.ordered_sums(values, cell, 7)
    assert torch.equal(sums, cells.ordered_sums(values[order], cell[order], 7))
    torch.testing.assert_close(sums, cells.cell_sums(values.double(), cell, 7), rtol=1e-11, atol=0)

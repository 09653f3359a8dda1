import os
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import torch

from torchgeosom.ops import gaussians, minplus, search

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
    from torchgeosom.ops import gaussians_triton, minplus_triton, search_triton

    def build(kernel, floats, **constants):
        pointers = dict.fromkeys(floats.split(), "*fp32") | {"found": "*i64", "b_rows": "*i64"}
        code = compiled(kernel, pointers, constants, capability)
        assert code["cubin"]
        narrow = [line for line in code["ttir"].splitlines() if "arith.muli" in line and "xi32" in line]
        assert not narrow  # an offset could pass 2^31
        return code["ptx"]

    for features, flag in product([3, 34], [False, True]):
        floats, shape = "x units centred norms centre inverse_scale", search_triton.tile_shape(features)
        assert ("mma" in build(search_triton.search_kernel, floats, MISSING=flag, **shape)) == (features > 16)
        build(minplus_triton.min_plus_kernel, "out a b", SPARSE=flag, **minplus_triton.TILE)
    for features in 3, 8:
        floats, tile = "x means whitening bias out", gaussians_triton.TILE
        build(gaussians_triton.log_mixture_kernel, floats, FEATURES=features, **tile)


@pytest.mark.parametrize(
    "dispatch", [search.KERNEL, minplus.KERNEL, gaussians.KERNEL], ids=lambda dispatch: dispatch.name
)
def test_a_kernel_that_is_wrong_or_missing_is_off_after_one_warning(dispatch, recwarn):
    assert not dispatch.agrees(lambda *given: torch.zeros(()), CPU)
    wrong = replace(dispatch, module="cells", name="cell_sums", agrees=lambda *_: False, _tried={})
    for broken in wrong, replace(dispatch, module="absent", _tried={}):
        assert broken.checked(CPU) is broken.checked(CPU) is None
    assert [str(warning.message).split(": ")[1][:12] for warning in recwarn] == [
        "it disagrees",
        "ModuleNotFou",
    ]

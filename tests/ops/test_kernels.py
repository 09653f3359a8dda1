import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest
import torch

from torchgeosom.ops import cells, gaussians, minplus, search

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


def build(kernel, floats, capability, **constants):
    """The kernel's machine code. It must spill no register, and compute no offset that could pass 2^31."""
    from triton import knobs

    integers = dict.fromkeys(["found", "pending", "b_rows", "cells", "largest", "totals"], "*i64")
    code = compiled(kernel, dict.fromkeys(floats.split(), "*fp32") | integers, constants, capability)
    with NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(code["cubin"])
        sass = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-sass", file.name], text=True)
    assert not re.search(r"\b(STL|LDL)\b", sass), f"{kernel.__name__} spills"
    assert not [
        line for line in code["ttir"].splitlines() if re.search(r"muli.*xi32", line) and "cst" not in line
    ]
    return re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", sass)


def busiest_loop(instructions, operation):
    """The instructions of the loop that has the most of `operation`."""
    loops = [
        [text for address, text in instructions if int(target[1], 16) <= int(address, 16) <= int(end, 16)]
        for end, branch in instructions
        if (target := re.search(r"BRA.* 0x([0-9a-f]+)", branch))
    ]
    return max(loops, key=lambda loop: sum(operation in text for text in loop))


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_without_spills(capability):
    pytest.importorskip("triton")
    from torchgeosom.ops import cells_triton, gaussians_triton, minplus_triton, search_triton

    for flag in False, True:
        options = {"capability": capability, "MISSING": flag, "RANKED": flag}
        code = build(
            search_triton.product_kernel,
            "x units",
            FEATURES=34,
            **options,
            **search_triton.product_tile(plain=not flag),
        )
        assert any("MMA" in text for _, text in code)
        shape = {
            "FEATURES": 34 if flag else 3,
            "ORDER": 2 - flag,
            "LISTED": flag,
        } | search_triton.DIFFERENCE_TILE
        build(search_triton.difference_kernel, "x units", **options, **shape)
        build(cells_triton.scatter_kernel, "values", capability, SUMMING=flag, BLOCK=cells_triton.BLOCK)
        floats, tile = "x means whitening bias out", gaussians_triton.TILE
        build(gaussians_triton.log_mixture_kernel, floats, capability, FEATURES=8 if flag else 3, **tile)
    build(cells_triton.finish_kernel, "sums", capability, BLOCK=cells_triton.BLOCK)
    build(minplus_triton.sparse_kernel, "out a b", capability, **minplus_triton.SPARSE_TILE)
    loop = busiest_loop(
        build(minplus_triton.dense_kernel, "out a b", capability, **minplus_triton.DENSE_TILE), "FMNMX"
    )
    assert len(loop) < 2.7 * sum("FMNMX" in text for text in loop)  # an add and a minimum are the least


@pytest.mark.parametrize(
    "dispatch",
    [search.KERNEL, minplus.KERNEL, gaussians.KERNEL, cells.KERNEL],
    ids=lambda dispatch: dispatch.name,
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

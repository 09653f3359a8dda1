"""Check the kernels and the maps on a GPU, time the GPU benchmark, and run the tests, within ten minutes.

python scripts/check_gpu.py [--data DIR]

It runs from a clone, with nothing installed and no network. Whatever needs a missing package is skipped, and
its row names the package. DIR is as for benchmark.py. The exit status is 1 if anything that ran has failed.
"""

import argparse
import os
import re
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.timing import Row, heading

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 580
CORE_TESTS = [f"tests/{name}" for name in ("ops", "test_device.py", "geometry", "lattice", "rules", "maps")]


def run(cases: Mapping[str, Callable[[], Row]]) -> bool:
    """Print each case's row as soon as it is measured, and tell whether none failed."""
    passed = True
    for name, case in cases.items():
        try:
            row = case()
        except ModuleNotFoundError as error:
            row = Row(name, None, note=f"skipped: needs {error.name}")
        except Exception as error:
            traceback.print_exc()
            row, passed = (
                Row(name, None, note=f"failed: {type(error).__name__}: {error}".split("\n")[0]),
                False,
            )
        print(row, flush=True)
    return passed


def suite(arguments: list[str], device: str, deadline: float) -> Row:
    """Run pytest with these `arguments`. If a test fails, its report goes to standard error."""
    for package in "pytest", "hypothesis":
        import_module(package)
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rfEs", "--skip-missing"]
    if find_spec("xdist"):
        command += ["-n", str(min(4, os.cpu_count() or 1))]
    search_path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    try:
        done = subprocess.run(
            [*command, "--device", device, *arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": search_path},
            capture_output=True,
            text=True,
            timeout=max(0.01, deadline - time.monotonic()),
        )
    except subprocess.TimeoutExpired as expired:
        print((expired.stdout or b"").decode(errors="replace"), file=sys.stderr)
        raise RuntimeError("the tests were unfinished when the time ran out") from None
    summary = (done.stdout or done.stderr).strip().splitlines()[-1]
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
        raise RuntimeError(summary)
    missing = ", ".join(sorted(set(re.findall(r"^SKIPPED .*: needs (\w+)$", done.stdout, re.MULTILINE))))
    case = "the core's tests" if arguments == CORE_TESTS else "the other tests"
    return Row(case, None, note=f"{summary}; some need {missing}" if missing else summary)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="when the tests are stopped")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: torch sees no CUDA device\n")
    on_time = partial(suite, device=args.device, deadline=time.monotonic() + args.seconds)

    sys.path.insert(0, str(ROOT))  # so that the package need not be installed
    try:
        from benchmarks import gpu, gpu_checks
    except ModuleNotFoundError as error:
        parser.exit(1, f"error: torchgeosom itself needs {error.name}\n")
    tests = {
        "the core's tests": partial(on_time, CORE_TESTS),
        "the other tests": partial(on_time, [f"--ignore={path}" for path in CORE_TESTS]),
    }
    print(heading(args.device), flush=True)
    passed = [run(cases) for cases in (gpu_checks.cases(args.device), gpu.cases(args), tests)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()

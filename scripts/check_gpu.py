"""Run the GPU benchmark and then the test suite on a GPU, within ten minutes, and print one table.

python scripts/check_gpu.py [--data DIR]

It needs the `test` and `bench` extras. DIR is as for benchmark.py. The exit status is 1 unless all the tests
have passed.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks import gpu
from benchmarks.timing import Row, heading

SECONDS = 580


def suite(device: str, seconds: float) -> tuple[bool, str]:
    """Whether the tests passed, and pytest's summary. Its report goes to standard error if they did not."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--device", device]
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as expired:
        print((expired.stdout or b"").decode(errors="replace"), file=sys.stderr)
        return False, f"stopped unfinished after {seconds:.0f} s"
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    return not done.returncode, (done.stdout or done.stderr).strip().splitlines()[-1]


def main() -> None:
    deadline = time.monotonic() + SECONDS
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: torch sees no CUDA device\n")

    print(heading(args.device), flush=True)
    try:
        for row in gpu.targets(args):
            print(row, flush=True)
    finally:  # the tests may well say why a benchmark failed
        torch.cuda.empty_cache()
        passed, summary = suite(args.device, max(1, deadline - time.monotonic()))
        print(Row(f"pytest --device {args.device}", None, note=summary))
    sys.exit(not passed)


if __name__ == "__main__":
    main()

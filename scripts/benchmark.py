"""Time torchgeosom beside its peers, in one run on the same data, and print the ratios.

python scripts/benchmark.py [JOB ...] [--data DIR] [--device cuda]

DIR, or DIR/photos, holds photographs; without it the built-in sample is used. The peers come with the
`bench` extra, and run on the CPU, but for fastersom.
"""

import argparse
import platform
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import clustering, flat_maps, geodesics, medians, palettes

JOBS = {
    "som": flat_maps.defaults,
    "textbook": flat_maps.textbook,
    "small": flat_maps.small,
    "scaling": flat_maps.scaling,
    "options": flat_maps.options,
    "medians": medians.epochs,
    "folder": medians.folder,
    "quantize": palettes.in_process,
    "quantize-options": palettes.options,
    "pngquant": palettes.command,
    "suite": clustering.suite,
    "batteries": clustering.batteries,
    "cluster": clustering.speed,
    "coil": clustering.coil,
    "paths": geodesics.shortest_paths,
    "segment": geodesics.segmentation,
    "train": geodesics.training,
}
PEERS = "torch", "fastersom", "genieclust", "imagequant", "minisom", "scipy", "scikit-learn"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default: all")
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()!r}")

    device = torch.cuda.get_device_name(args.device) if "cuda" in args.device else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    print(f"{device}, {torch.get_num_threads()} threads; {versions}\n")
    print("| case | seconds (first call) | peer | its seconds | ratio | note |\n" + "| --- " * 6 + "|")
    for name in args.jobs or JOBS:
        for row in JOBS[name](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()

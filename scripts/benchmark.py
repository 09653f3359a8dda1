"""Time torchgeosom beside its peers, in one run on the same data, and print the ratios.

python scripts/benchmark.py [JOB ...] [--data DIR] [--device cuda]

DIR, or DIR/photos, holds photographs; without it the built-in sample is used. The peers come with the
`bench` extra, and run on the CPU, but for fastersom.
"""

import argparse
from pathlib import Path

from benchmarks import (
    along_data,
    clustering,
    features,
    flat_maps,
    geodesics,
    layers,
    medians,
    palette_quality,
    palettes,
    regions,
    sciences,
    survey,
)
from benchmarks.timing import heading

JOBS = {
    "som": flat_maps.defaults,
    "tables": flat_maps.tables,
    "textbook": flat_maps.textbook,
    "small": flat_maps.small,
    "scaling": flat_maps.scaling,
    "layer": layers.training_call,
    "autoencoder": layers.autoencoder,
    "tokens": layers.tokens,
    "options": features.maps,
    "commands": features.commands,
    "medians": medians.epochs,
    "folder": medians.folder,
    "quantize": palettes.in_process,
    "palette-quality": palette_quality.scores,
    "quantize-options": features.images,
    "pngquant": palettes.command,
    "suite": clustering.suite,
    "real": clustering.real,
    "wide": clustering.wide,
    "cluster": clustering.speed,
    "coil": clustering.coil,
    "paths": geodesics.shortest_paths,
    "segment": geodesics.segmentation,
    "regions": regions.quality,
    "regions-speed": regions.speed,
    "pictures": along_data.pictures,
    "large-pictures": along_data.large_pictures,
    "few-labels": along_data.few_labels,
    "trajectories": along_data.trajectories,
    "rotations": along_data.rotations,
    "large-geodesic": along_data.large_geodesic_map,
    "answers": sciences.answers,
    "choosing": survey.choosing,
    "supervised": survey.supervised,
    "streams": survey.streams,
    "gtm": survey.gtm,
    "classify": geodesics.classification,
    "train": geodesics.training,
}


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

    print(heading(args.device))
    for name in args.jobs or JOBS:
        for row in JOBS[name](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()

"""Find populations of cells, as FlowSOM does: a map, its metaclusters, and a tree of stars.

    python examples/cytometry.py [cells.parquet] [--groups 6] [--ignore COLUMN ...] [--out picture.png]

The file has a row for each cell and a column for each marker, already compensated and transformed.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow
from matplotlib import pyplot
from pyarrow import parquet

from torchgeosom import SOM, analysis

MARKERS = "CD3", "CD4", "CD8", "CD19", "CD56", "CD14"
POPULATIONS = {  # the markers that each has, and its share of the cells
    ("CD3", "CD4"): 0.42,
    ("CD3", "CD8"): 0.22,
    ("CD19",): 0.13,
    ("CD14",): 0.12,
    ("CD56",): 0.08,
    ("CD3", "CD56"): 0.03,
}


def blood() -> pyarrow.Table:
    random = np.random.default_rng(0)
    means = np.array([[3.0 * (marker in present) for marker in MARKERS] for present in POPULATIONS])
    cells = random.normal(random.choice(means, 30_000, p=list(POPULATIONS.values())), 0.45)
    return pyarrow.table(dict(zip(MARKERS, cells.T, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cells", nargs="?", type=Path, help="a Parquet file; by default, generated blood")
    parser.add_argument("--groups", type=int, default=6)
    parser.add_argument("--ignore", nargs="+", default=[], metavar="COLUMN", help="those that are no markers")
    parser.add_argument("--out", type=Path, default=Path("cytometry.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    cells = (parquet.read_table(args.cells) if args.cells else blood()).drop_columns(args.ignore)
    som = SOM((10, 10)).fit(cells)
    groups = analysis.regions(som, args.groups, cells).labels
    for group, count in enumerate(groups[som.predict(cells)].bincount()):
        print(f"metacluster {group}: {count / len(cells):.1%} of the cells")

    figure, ax = pyplot.subplots(figsize=(12, 7), layout="constrained")
    analysis.plot_stars(analysis.as_tree(som), cells, labels=groups, ax=ax)
    figure.savefig(args.out, dpi=100)


if __name__ == "__main__":
    main()

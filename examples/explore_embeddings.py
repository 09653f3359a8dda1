"""Draw a picture of embeddings, and write a page on which to explore them.

`EmbeddingSOM` places the rows so that near ones stay near. The page shows what each point is: its line of
`--texts`, or for the built-in digits its image.

    python examples/explore_embeddings.py [vectors.npy] [--texts lines.txt] [--out picture.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from torchgeosom import EmbeddingSOM, analysis, cluster, explore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vectors", nargs="?", type=Path, help=".npy, or .npz with `x`; by default, digits")
    parser.add_argument("--texts", type=Path, help="a UTF-8 file with a line for each row")
    parser.add_argument("--out", type=Path, default=Path("explore_embeddings.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture and the page")
    args = parser.parse_args()
    page = args.out.with_suffix(".html")
    if (args.out.exists() or page.exists()) and not args.force:
        parser.error(f"{args.out} or {page} exists; pass --force to overwrite it")

    if args.vectors:
        x = np.load(args.vectors, mmap_mode="r")
        x = x["x"] if args.vectors.suffix == ".npz" else x
        show = args.texts.read_text("utf-8").splitlines() if args.texts else None
    else:
        x, show = load_digits().data, load_digits().images
    som, clusters = EmbeddingSOM().fit(x), cluster(x)
    explore(som, x, show=show, labels=clusters).save(page, overwrite=args.force)

    figure, ax = pyplot.subplots(figsize=(6.5, 5), layout="constrained")
    analysis.plot_positions(som, x, clusters, ax=ax).set_title("the rows, coloured by their clusters")
    figure.savefig(args.out)
    print(f"{len(x):,} rows in {clusters.max() + 1} clusters; open {page}")


if __name__ == "__main__":
    main()

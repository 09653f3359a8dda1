"""Label every row from a few, and ask which rows to label next.

    python examples/few_labels.py [rows.npz] [--out picture.png]

The file holds `x`, `(N, D)`, and `y`, `(N,)`, with -1 for a row that has no label. By default, three of each
of scikit-learn's digits are labelled.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from torchgeosom import LabelSpreader, embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("few_labels.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    if args.rows:
        x, y = (np.load(args.rows)[name] for name in "xy")
    else:
        x, truth = load_digits(return_X_y=True)
        y = np.where(np.arange(len(x)) < 30, truth, -1)  # The first 30 rows hold each digit three times.
    model = LabelSpreader()
    found, suggested = model.fit_predict(x, y).numpy(), model.suggest(x, 10).numpy()
    if not args.rows:
        print(
            f"{(y >= 0).sum()} labels give {(found == truth).mean():.1%} of {len(x):,} rows the right class"
        )
    print("label these rows next:", *suggested)

    across, up = embed(x).numpy().T
    figure, ax = pyplot.subplots(figsize=(6.5, 5), layout="constrained")
    ax.scatter(across, up, c=found % 10, cmap="tab10", vmin=0, vmax=9, s=8, linewidths=0)
    ax.scatter(across[y >= 0], up[y >= 0], s=40, facecolors="none", edgecolors="black", label="given")
    ax.scatter(
        across[suggested], up[suggested], s=50, marker="x", color="black", label="worth labelling next"
    )
    ax.set(title="the classes that spread from a few labels", xticks=[], yticks=[], aspect="equal")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(args.out)


if __name__ == "__main__":
    main()

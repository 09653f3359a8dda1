"""Rerun the COIL-100 experiment of Sánchez Huertas et al. (2013), and log it.

python scripts/rerun_ovmmsom.py --data COIL                  # 4 methods, 4x4 to 9x9, 100 seeds, the sweep
python scripts/rerun_ovmmsom.py --data COIL --sides 6 --seeds 5 --blends 0 0.5 1

COIL is a folder with files named as in obj12__35.png at any depth, or a zip of one, or a folder that holds
such a zip with "coil" in its name. Progress goes to standard error, and the tables to standard output.
"""

import argparse
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from torchgeosom import SOM, MedianSOM, StopOnCDbw, TensorBoardLogger, metrics
from torchgeosom.analysis import plot_region_counts, regions, score_regions
from torchgeosom.analysis.drawing import new_figure, pixels
from torchgeosom.image import describe, find_images, plot_collection
from torchgeosom.maps import Map

METHODS = {"BL-SOM": None, "MMSOM": 1.0, "VMSOM": 0.0, "OVMMSOM": 0.35}  # each one's blend
PUBLISHED = {  # Table I: CDbw (clusters), in that order
    4: ["1.76 (2)", "2.64 (2)", "1.54 (3)", "2.38 (3)"],
    5: ["1.93 (4)", "3.15 (3)", "2.89 (4)", "2.48 (5)"],
    6: ["2.07 (5)", "2.61 (3)", "2.77 (4)", "2.99 (5)"],
    7: ["2.38 (4)", "2.96 (5)", "2.56 (4)", "2.65 (4)"],
    8: ["2.59 (5)", "2.49 (4)", "3.12 (5)", "3.56 (5)"],
    9: ["2.29 (5)", "3.42 (4)", "3.28 (4)", "3.78 (5)"],
}


class Coil(NamedTuple):
    x: Tensor  # Color Layout
    objects: Tensor
    last_views: Tensor  # the mask of each object's last 12
    paths: list[Path]


class Score(NamedTuple):
    cdbw: float
    clusters: float
    halkidi: float
    nmi: float


def experiment(args: argparse.Namespace, coil: Coil) -> None:
    table, sweep = [], []
    for side in args.sides:
        blends = [*METHODS.values(), *(args.blends if side == max(args.sides) else [])]
        scores: dict[float | None, list[Score]] = {blend: [] for blend in blends}
        for seed in tqdm(range(args.seeds), f"{side}x{side}", unit="seed", disable=None):
            # From the PCA start, every seed would give the same run.
            warm = SOM((side, side), epochs=50, init="sample", seed=seed).to(args.device)
            warm.fit(coil.x[coil.last_views])
            for blend, results in scores.items():
                results.append(
                    run(args, coil, warm, blend, log=seed < args.logged and blend in METHODS.values())
                )
        for (name, blend), published in zip(METHODS.items(), PUBLISHED.get(side, [""] * 4), strict=True):
            table.append([f"{side}x{side}", name, published, *summary(scores[blend], scores[0.35])])
        if side == max(args.sides):
            sweep = [[f"{blend:g}", *summary(scores[blend], scores[0.35])] for blend in args.blends]

    columns = ["CDbw", "less OVMMSOM's", "clusters", "Halkidi's CDbw", "NMI"]
    report(args, "Table I", ["map", "method", "published", *columns], table)
    report(args, f"Blends on {max(args.sides)}x{max(args.sides)}", ["blend", *columns], sweep)


def run(args: argparse.Namespace, coil: Coil, warm: SOM, blend: float | None, log: bool) -> Score:
    """Go on from the warm map with all the images, while CDbw improves."""
    side = warm.lattice.shape[0]
    if blend is None:
        som: Map = SOM((side, side), init=warm.weight, sigma=warm.sigma[1], epochs=20, subsample=False)
    else:
        som = MedianSOM((side, side), blend, init=warm.weight)
    name = next((name for name, known in METHODS.items() if known == blend), f"blend{blend}")
    logger = TensorBoardLogger(args.logdir / f"coil/{side}x{side}/{name}/seed{warm.seed}")
    som.to(args.device).fit(coil.x, callbacks=[StopOnCDbw(), *[logger] * log])
    labels, clusters, cdbw = score_regions(som, coil.x)
    if log:
        figure = new_figure(15, 8)
        left, right = figure.subplots(1, 2, width_ratios=[3, 2])
        plot_collection(som.label_units(coil.x, labels), coil.x, coil.paths, ax=left)
        plot_region_counts(regions(som, method="watershed"), ax=right)
        with SummaryWriter(str(logger.folder)) as writer:
            writer.add_image("map/clusters", pixels(figure))
    halkidi = metrics.cdbw(coil.x, labels, "halkidi").item()
    return Score(cdbw, clusters, halkidi, metrics.nmi(labels, coil.objects).item())


def summary(scores: list[Score], blended: list[Score]) -> list[str]:
    """Means over the seeds, each with its 95% confidence interval. Runs of one seed are paired."""

    def interval(values: Sequence[float], digits: int) -> str:
        margin = 1.96 * stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")
        return f"{mean(values):,.{digits}f} ± {margin:,.{digits}f}"

    cdbw, clusters, halkidi, nmi = zip(*scores, strict=True)
    excess = [ours.cdbw - theirs.cdbw for ours, theirs in zip(scores, blended, strict=True)]
    return [
        interval(cdbw, 0),
        interval(excess, 0),
        interval(clusters, 1),
        interval(halkidi, 4),
        interval(nmi, 3),
    ]


def report(args: argparse.Namespace, title: str, header: list[str], rows: list[list[str]]) -> None:
    table = "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    print(f"{title}\n\n{table}\n", flush=True)
    with SummaryWriter(str(args.logdir / "coil/tables")) as writer:
        writer.add_text(title, table)


def read_coil(data: Path, scratch: Path, device: str) -> Coil:
    if archive := data if data.is_file() else next(data.glob("*coil*.zip"), None):
        with zipfile.ZipFile(archive) as files:
            files.extractall(data := scratch)
    names = {path: re.fullmatch(r"obj(\d+)__(\d+)", path.stem) for path in find_images(data).images}
    views = {path: (int(name[1]), int(name[2])) for path, name in names.items() if name}
    x, paths, errors = describe(list(views))
    if errors or not paths:
        raise ValueError(errors[0] if errors else f"there is no file named as in obj12__35.png under {data}")
    objects, angles = torch.tensor(list(views.values()), device=device).T
    return Coil(x.to(device), objects, angles >= angles.unique()[-12:].min(), paths)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, metavar="COIL")
    parser.add_argument("--sides", nargs="+", type=int, default=list(PUBLISHED), help="of the square maps")
    parser.add_argument("--seeds", type=int, default=100, help="how many")
    parser.add_argument(
        "--blends",
        nargs="*",
        type=float,
        default=[0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1],
        help="for the largest map",
    )
    parser.add_argument("--logged", type=int, default=1, help="how many of the seeds go to TensorBoard")
    parser.add_argument("--logdir", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    try:
        with TemporaryDirectory() as scratch:
            experiment(args, read_coil(args.data, Path(scratch), args.device))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()

"""Train maps on your data, over settings and seeds, and log the runs for TensorBoard. Copy and edit this.

python scripts/train_map.py                                       # patches of a built-in photograph
python scripts/train_map.py rows.npy --map som median --side 8 12 --seeds 3
python scripts/train_map.py table.csv --labels species --standardize --set epochs=10,30 topology=hex
torchrun --standalone --nproc-per-node 2 scripts/train_map.py photos/

A .npy file holds the rows, (N, D). A .npz file holds them as x, and may hold their classes as y.
Each run's folder holds its log and its map, as map.pt.
"""

import argparse
import ast
import os
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed

import torchgeosom as tg
from torchgeosom.image import describe, find_images, sample_photograph
from torchgeosom.tables import read_table

# From the default PCA start, every seed would give the same flat map.
MAPS: dict[str, Callable[..., tg.Map]] = {
    "som": lambda side, init="sample", **settings: tg.SOM((side, side), init=init, **settings),
    "median": lambda side, init="sample", **settings: tg.MedianSOM((side, side), init=init, **settings),
    "geodesic": lambda side, **settings: tg.GeodesicSOM((side, side), **settings),
    "growing": lambda side, **settings: tg.GrowingSOM(side * side, **settings),
    "gas": lambda side, **settings: tg.NeuralGas(side * side, **settings),
}


def read(path: Path | None, labels: str | None) -> tuple[Any, Any]:
    """The rows, and their classes or None. A folder's images are described by their Color Layout."""
    if path is None:
        patches = tg.read_image(sample_photograph()).unfold(1, 6, 6).unfold(2, 6, 6)
        return patches.permute(1, 2, 0, 3, 4).flatten(0, 1).flatten(1).numpy() / 255, None
    if path.is_dir():
        layouts, paths, errors = describe(find_images(path).images)
        for error in errors:
            print(f"skipped: {error}")
        folders = [image.parent.as_posix() for image in paths]
        return layouts.numpy(), folders if len(set(folders)) > 1 else None
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r"), labels and np.load(labels)
    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            rows = "x" if len(arrays.files) != 1 else arrays.files[0]
            if absent := {rows, labels or rows} - set(arrays.files):
                raise ValueError(f"{path} has no array {absent.pop()!r}; it has {', '.join(arrays.files)}")
            return arrays[rows], arrays.get(labels or "y") if len(arrays.files) > 1 else None
    table = read_table(path)
    x = table.frame(table.choose(None, [labels] if labels else []), missing=False)
    return x, labels and table.classes(labels)


def train(args: argparse.Namespace, device: torch.device, group: Any) -> None:
    x, labels = read(args.data, args.labels)
    rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if group else (0, 1)
    shard = x[rank * len(x) // ranks : (rank + 1) * len(x) // ranks]
    for kind, side, *chosen in product(args.map, args.side, *args.set):
        name = "-".join([f"{kind}{side}", *(f"{key}={value}" for key, value in chosen)])
        for seed in range(args.seeds):
            som = MAPS[kind](side, standardize=args.standardize, seed=seed, **dict(chosen)).to(device)
            tracker = tg.TrackCDbw(args.clusters)
            logger = tg.TensorBoardLogger(args.logdir / name / f"seed{seed}", x=x, labels=labels)
            som.fit(shard, callbacks=[tracker, logger], group=group)
            if rank == 0:
                tg.save(som, logger.folder / "map.pt")
                cdbw, clusters = tracker.history[max(tracker.history)]
                error = som.quantization_error(x)
                report = f"quantization error {error:.4g}, CDbw {cdbw:.4g}, {clusters} clusters"
                if labels is not None:
                    found = tg.analysis.score_regions(som, x, args.clusters).labels
                    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1]).to(device)
                    report += f", ARI {tg.metrics.ari(found, classes):.3f}"
                    report += f", NMI {tg.metrics.nmi(found, classes):.3f}"
                print(f"{logger.folder}: {report}")


def setting(text: str) -> list[tuple[str, Any]]:
    """`name=a,b` as `[(name, a), (name, b)]`. Values are Python literals, or else words."""
    name, values = text.split("=")
    try:
        return [(name, value) for value in ast.literal_eval(f"[{values}]")]
    except (ValueError, SyntaxError):
        return [(name, value) for value in values.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a .npy or .npz file, a table or an image folder")
    parser.add_argument(
        "--labels", help="for ARI and NMI: a column, an array in the .npz file, or a .npy file"
    )
    parser.add_argument("--standardize", action="store_true", help="give each column variance 1")
    parser.add_argument("--map", nargs="+", choices=MAPS, default=["som"])
    parser.add_argument("--side", nargs="+", type=int, default=[6, 10], help="a map has side^2 units")
    parser.add_argument(
        "--set", nargs="+", type=setting, default=[], metavar="NAME=A,B", help="more settings"
    )
    parser.add_argument("--clusters", type=int, help="how many regions to score; default: found")
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("--logdir", type=Path, default=Path("runs/maps"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    device, launched = torch.device(args.device), "LOCAL_RANK" in os.environ
    if launched:
        if device.type == "cuda":
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        train(args, device, distributed.group.WORLD if launched else None)
        if launched:
            distributed.barrier()
    except (OSError, TypeError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    finally:
        if launched:
            distributed.destroy_process_group()


if __name__ == "__main__":
    main()

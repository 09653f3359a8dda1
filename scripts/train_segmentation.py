"""Train geodesic maps on images and log the runs for TensorBoard. Copy this file and edit it.

python scripts/train_segmentation.py a.jpg b.png --segments 4 8 --beta 0.33 1 --seeds 3
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import mean, pstdev

import torch

from torchgeosom import TensorBoardLogger, metrics, read_image, segment
from torchgeosom.image import sample_photograph


def train(args: argparse.Namespace) -> None:
    """One logged run for each image, setting and seed."""
    for path in args.images or [sample_photograph()]:
        image = read_image(path).to(args.device)
        for mode, k, beta in product(args.mode, args.segments, args.beta):
            name = f"{path.stem}/{mode}-k{k}" + ("" if beta is None else f"-beta{beta:g}")
            scores = []
            for seed in range(args.seeds):
                logger = TensorBoardLogger(args.logdir / name / f"seed{seed}")
                result = segment(image, k, seed, callbacks=[logger], mode=mode, beta=beta)
                scores.append(metrics.psnr(image, result.image).item())
            print(f"{name}: PSNR {mean(scores):.2f} ± {pstdev(scores):.2f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", nargs="*", type=Path, help="default: a built-in sample")
    parser.add_argument("--segments", "-k", nargs="+", type=int, default=[8])
    parser.add_argument("--mode", nargs="+", choices=["batch", "online"], default=["batch"])
    parser.add_argument("--beta", nargs="+", type=float, default=[None])
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--logdir", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    try:
        train(args)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()

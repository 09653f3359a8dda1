"""Rerun the tables and the parameter sweeps of Díaz Ramos (2010), and log them for TensorBoard.

python scripts/rerun_thesis.py --data DIR [tables] [sweeps]

DIR holds mandrill, peppers, flowers, sailboat, pens and yacht, as PNG files, at any depth.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, pstdev
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from torchgeosom import GeodesicSOM, SmoothParzen, metrics, ops, read_image
from torchgeosom.image import luv_to_rgb, rgb_to_luv

# Image, side (None is full size), settings, and the published PSNR for each number of units.
UNTIL_STILL = {"samples": 1000, "vertices": 100, "epochs": 100, "tolerance": 1e-4}
PUBLISHED: list[tuple[str, int | None, dict[str, Any], dict[int, float]]] = [
    ("mandrill", 128, {}, {16: 23.14, 32: 24.19, 64: 25.20, 128: 25.92, 256: 26.44}),
    ("peppers", 128, {}, {16: 24.84, 32: 26.03, 64: 27.16, 128: 27.72, 256: 28.06}),
    ("mandrill", None, {"samples": 271, "vertices": 135}, {6: 19.96}),
    ("peppers", None, {"samples": 330, "vertices": 165}, {6: 20.75}),
    ("flowers", None, UNTIL_STILL, {16: 21.64}),
    ("sailboat", None, UNTIL_STILL, {16: 25.39}),
    ("pens", None, UNTIL_STILL, {16: 23.64}),
    ("yacht", None, UNTIL_STILL, {16: 24.14}),
]


def tables(args: argparse.Namespace) -> None:
    """The thesis's results, beside ours."""
    rows, gaps = [], []
    for name, side, settings, cells in PUBLISHED:
        rgb = pixels(args, name, side)
        for units, published in cells.items():
            scores = thesis_psnr(rgb, units, args.seeds, **settings)
            gaps.append(mean(scores) - published)
            ours = f"{mean(scores):.2f} ± {pstdev(scores):.2f}"
            rows.append([name, side or "full", units, f"{published:.2f}", ours, f"{gaps[-1]:+.2f}"])
    report(args, "PSNR in dB", ["image", "size", "units", "published", "ours", "difference"], rows)
    print(f"mean difference {mean(gaps):+.2f} dB, worst {min(gaps):+.2f} dB")


def sweeps(args: argparse.Namespace) -> None:
    """The thesis's section 4.2: Mandrill at 128x128, by default with 100 samples and vertices, 10 units."""
    rgb, seeds = pixels(args, "mandrill", 128), args.seeds
    luv = rgb_to_luv(rgb)
    draws = [
        luv[torch.randperm(len(luv), generator=torch.Generator().manual_seed(s))[:100]] for s in range(seeds)
    ]

    def anll(alpha: float, gamma: float) -> str:
        fits = [(SmoothParzen(100, alpha=alpha, gamma=gamma).to(args.device).fit(x), x) for x in draws]
        own, unseen = zip(*((fit.anll(x).item(), fit.anll(luv).item()) for fit, x in fits), strict=True)
        return f"{mean(own):.2f} ({mean(unseen):.2f})"

    def psnr(**settings: int) -> str:
        return f"{mean(thesis_psnr(rgb, 10, seeds, **{'samples': 100, 'vertices': 100} | settings)):.2f}"

    def sweep(title: str, score: Callable[..., str], **axes: Sequence[float]) -> None:
        (down, lefts), (across, tops) = axes.items()
        rows = [[left, *(score(**{down: left, across: top}) for top in tops)] for left in lefts]
        report(args, f"{title} by {down} and {across}", [down, *(f"{across} {top}" for top in tops)], rows)

    sweep(
        "ANLL of the samples (of all pixels)",
        anll,
        alpha=[0.1, 0.7, 0.9, 1],
        gamma=[0.02, 0.07, 0.14, 0.3, 1],
    )
    sweep("PSNR", psnr, samples=[100, 200, 500, 2000], vertices=[20, 50, 100])
    sweep("PSNR", psnr, neighbors=[1, 3, 8, 20], entries=[1, 5, 20])


def thesis_psnr(rgb: Tensor, units: int, seeds: int, **settings: Any) -> list[float]:
    """The thesis's score: train online in LUV, then give each pixel its nearest unit in RGB."""
    luv, scores = rgb_to_luv(rgb), []
    for seed in range(seeds):
        som = GeodesicSOM(units, mode="online", seed=seed, **settings).to(rgb.device).fit(luv)
        scores.append(palette_psnr(rgb, luv_to_rgb(som.weight)))
    return scores


def palette_psnr(rgb: Tensor, palette: Tensor) -> float:
    return metrics.psnr(rgb, palette[ops.nearest(rgb, palette)[:, 0]]).item()


def pixels(args: argparse.Namespace, name: str, side: int | None) -> Tensor:
    """One of the thesis's images as `(N, 3)` in [0, 1], reduced if a side is given."""
    path = next(args.data.rglob(f"{name}.png"), None)
    if path is None:
        raise FileNotFoundError(f"there is no {name}.png under {args.data}")
    image = read_image(path)[None, :3].to(args.device) / 255
    if side:
        image = torch.nn.functional.interpolate(image, side, mode="bicubic", antialias=True).clamp(0, 1)
    return image[0].flatten(1).T


def report(args: argparse.Namespace, title: str, header: list[str], rows: list[list[Any]]) -> None:
    """Print a table in Markdown, and log it."""
    table = "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])
    print(f"{title}\n\n{table}\n", flush=True)
    with SummaryWriter(str(args.logdir / "thesis")) as writer:
        writer.add_text(title, table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="tables or sweeps; default: both")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    parser.add_argument("--logdir", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    parts = {"tables": tables, "sweeps": sweeps}
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    try:
        for name in args.parts or parts:
            parts[name](args)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()

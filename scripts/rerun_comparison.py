"""Rerun the comparison of Díaz Ramos (2010), with the maps that it quotes and the ones that it proposes.

python scripts/rerun_comparison.py --data DIR [IMAGE ...]

DIR holds the thesis's images, as for rerun_thesis.py. The PSNR of each map is printed beside the
published figures, and logged for TensorBoard.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from rerun_thesis import PUBLISHED, palette_psnr, pixels, report
from torchgeosom import SOM, GeodesicSOM, GrowingSOM, quantize
from torchgeosom.image import luv_to_rgb, rgb_to_luv

Settings = dict[str, Any]  # those of the thesis's geodesic map for an image

# What the thesis quotes from other papers, by image, side and units.
SMALL = 16, 32, 64, 128, 256
QUOTED: dict[str, dict[tuple[str, int | None], dict[int, float]]] = {
    "SOM": {
        ("flowers", None): {16: 21.95},
        ("sailboat", None): {16: 21.12},
        ("pens", None): {16: 20.55},
        ("yacht", None): {16: 20.07},
    },
    "FS-SOM": {
        ("mandrill", 128): dict(zip(SMALL, [24.5, 23, 20.5, 19, 18], strict=True)),
        ("peppers", 128): dict(zip(SMALL, [26, 25, 23, 21, 20.5], strict=True)),
        ("flowers", None): {16: 20.50},
        ("sailboat", None): {16: 21.69},
        ("pens", None): {16: 21.68},
        ("yacht", None): {16: 21.72},
    },
    "SA-SOM": {
        ("mandrill", 128): dict(zip(SMALL, [25.5, 28, 30, 31.5, 33], strict=True)),
        ("peppers", 128): dict(zip(SMALL, [27, 28.5, 30.5, 32, 33], strict=True)),
    },
    "LARFSOM": {
        ("mandrill", None): {6: 20.75},
        ("peppers", None): {6: 22.75},
        ("flowers", None): {16: 24.82},
        ("sailboat", None): {16: 24.45},
        ("pens", None): {16: 24.74},
        ("yacht", None): {16: 24.35},
    },
}


def drawn(rgb: Tensor, seed: int, settings: Settings) -> Tensor:
    """As many pixels as the geodesic map's density is given."""
    order = torch.randperm(len(rgb), generator=torch.Generator().manual_seed(seed))
    return rgb[order[: settings.get("samples", 1638)]]


def kohonen(rgb: Tensor, units: int, seed: int, settings: Settings, **options: Any) -> Tensor:
    som = SOM(units, mode="online", epochs=2, sigma=(1, 0.1), init="sample", seed=seed, **options)
    return som.to(rgb.device).fit(drawn(rgb, seed, settings)).weight


def growing(rgb: Tensor, units: int, seed: int, settings: Settings) -> Tensor:
    return GrowingSOM(units, scale=1, seed=seed).to(rgb.device).fit(drawn(rgb, seed, settings)).weight


def geodesic(
    rgb: Tensor, units: int, seed: int, settings: Settings, sheet: bool = False, **options: Any
) -> Tensor:
    rows = max(side for side in range(1, math.isqrt(units) + 1) if units % side == 0) if sheet else 1
    som = GeodesicSOM((rows, units // rows), mode="online", seed=seed, **settings, **options)
    return luv_to_rgb(som.to(rgb.device).fit(rgb_to_luv(rgb)).weight)


def splitting(rgb: Tensor, units: int, seed: int, settings: Settings) -> Tensor:
    return quantize(rgb.T[:, None], units, space="rgb").palette


FAIR: Settings = {"frequency_sensitive": True}
TABLES: dict[str, tuple[list[str], dict[str, Callable[..., Tensor]]]] = {  # published columns, and ours
    "Euclidean maps": (
        list(QUOTED),
        {
            "online": kohonen,
            "frequency-sensitive": partial(kohonen, **FAIR),
            "and narrowing": partial(kohonen, **FAIR, narrowing=True),
            "growing": growing,
            "quantize": splitting,
        },
    ),
    "Geodesic maps": (
        ["geodesic"],
        {
            "chain": geodesic,
            "frequency-sensitive": partial(geodesic, **FAIR),
            "and narrowing": partial(geodesic, **FAIR, narrowing=True),
            "Rattray": partial(geodesic, cost="rattray"),
            "sheet": partial(geodesic, sheet=True),
        },
    ),
}


def compare(args: argparse.Namespace) -> None:
    figures = QUOTED | {"geodesic": {(name, side): cells for name, side, _, cells in PUBLISHED}}
    cases = [
        (name, side, settings, units)
        for name, side, settings, cells in PUBLISHED
        for units in cells
        if name in (args.images or [name])
    ]
    for title, (sources, maps) in TABLES.items():
        rows, scores = [], []
        for name, side, settings, units in tqdm(cases, title, disable=None):
            rgb = pixels(args, name, side)
            scores.append(
                [
                    mean(palette_psnr(rgb, train(rgb, units, seed, settings)) for seed in range(args.seeds))
                    for train in maps.values()
                ]
            )
            quoted = (figures[source].get((name, side), {}).get(units, "") for source in sources)
            rows.append([name, side or "full", units, *quoted, *(f"{score:.2f}" for score in scores[-1])])
        rows.append(
            ["mean", "", "", *[""] * len(sources), *(f"{mean(one):.2f}" for one in zip(*scores, strict=True))]
        )
        report(args, title, ["image", "size", "units", *(f"*{source}*" for source in sources), *maps], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = sorted({name for name, *_ in PUBLISHED})
    parser.add_argument("images", nargs="*", metavar="IMAGE", help=f"of {', '.join(names)}; default: all")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    parser.add_argument("--logdir", type=Path, default=Path("runs"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    if unknown := set(args.images) - set(names):
        parser.error(f"the thesis has no image {unknown.pop()!r}")
    try:
        compare(args)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()

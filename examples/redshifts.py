"""Estimate galaxies' redshifts from their magnitudes, with an uncertainty for each.

    python examples/redshifts.py [galaxies.npz] [--out picture.png]

The file holds `train_mag` and `test_mag`, `(N, bands)`, and `train_redshift` and `test_redshift`. A magnitude
above 90 is a non-detection, which the map takes as a missing value.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot

from torchgeosom import SOM, analysis


def survey() -> dict[str, Any]:
    """Toy galaxies in six bands, whose spectra have one break that moves with the redshift."""
    random, wavelengths = np.random.default_rng(0), np.array([365, 480, 620, 755, 870, 990])
    z, strength, brightness = random.uniform([0, 0.8, 20], [1.3, 2, 24], (20_000, 3)).T[..., None]
    magnitudes = brightness + z - strength * np.tanh((wavelengths / (1 + z) - 400) / 90) / 2
    magnitudes += random.normal(0, 0.01 * 1.6 ** (magnitudes - 22))
    parts = {"train": slice(10_000), "test": slice(10_000, None)}
    columns = {"mag": magnitudes, "redshift": z[:, 0]}
    return {f"{part}_{name}": columns[name][rows] for part, rows in parts.items() for name in columns}


def features(magnitudes: Any) -> Any:
    """One magnitude, and the colours between adjacent bands."""
    magnitudes = np.where(magnitudes > 90, np.nan, magnitudes)
    return np.c_[magnitudes[:, magnitudes.shape[1] // 2], -np.diff(magnitudes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("galaxies", nargs="?", type=Path, help="by default, a generated survey")
    parser.add_argument("--out", type=Path, default=Path("redshifts.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    data = np.load(args.galaxies) if args.galaxies else survey()
    x, z, truth = features(data["train_mag"]), data["train_redshift"], data["test_redshift"]
    som = SOM((32, 32), standardize=True, missing=True).fit(x, targets=z)
    found, deviation = (one.numpy() for one in som.regress(features(data["test_mag"]), return_std=True))
    errors = (found - truth) / (1 + truth)
    print(f"NMAD {1.4826 * np.nanmedian(abs(errors - np.nanmedian(errors))):.4f}")
    print(f"{np.mean(abs(found - truth) < 2 * deviation):.0%} lie within two standard deviations")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9.5, 4), layout="constrained")
    analysis.plot_units(som, som.aggregate(x, z, "median"), label="median redshift", ax=left)
    right.plot(truth, found, ".", markersize=1, alpha=0.4)
    right.axline((0, 0), slope=1, color="black", linewidth=0.6)
    right.set(xlabel="true redshift", ylabel="estimate", aspect="equal")
    figure.savefig(args.out)


if __name__ == "__main__":
    main()

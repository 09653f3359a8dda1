"""Sort daily weather maps into types, and draw each type with its frequency.

    python examples/weather_types.py [fields.nc] [--variable NAME] [--out picture.png]

The variable is `(time, latitude, longitude)`, with NaN where it is masked. Reading it needs xarray, and
netCDF4 or h5netcdf.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot

from torchgeosom import SOM, analysis


def passing_lows() -> tuple[Any, Any, Any]:
    """Pressure in hPa on 1,000 days, each with a low and a high, and the latitudes and longitudes."""
    random, latitude, longitude = np.random.default_rng(0), np.linspace(70, 35, 15), np.linspace(-40, 30, 29)
    fields = 1013 + random.normal(0, 0.5, (1000, 15, 29))
    for sign in -1, 1:
        north, east = random.uniform([45, -30], [62, 20], (1000, 2)).T[..., None, None]
        fields += (
            sign * 18 * np.exp(-(((latitude[:, None] - north) / 11) ** 2) - ((longitude - east) / 18) ** 2)
        )
    return fields, latitude, longitude


def read(path: Path, variable: str | None) -> tuple[Any, Any, Any]:
    import xarray

    dataset = xarray.open_dataset(path)
    cube = dataset[variable or next(iter(dataset.data_vars))]
    return cube.values, cube[cube.dims[1]].values, cube[cube.dims[2]].values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fields", nargs="?", type=Path, help="a netCDF file; by default, generated pressure")
    parser.add_argument("--variable", help="by default, the file's first")
    parser.add_argument("--out", type=Path, default=Path("weather_types.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    fields, latitude, longitude = read(args.fields, args.variable) if args.fields else passing_lows()
    days = (fields - fields.mean(0)).reshape(len(fields), -1)
    areas = np.cos(np.radians(latitude)).clip(0).repeat(len(longitude))  # Cells shrink toward the poles.
    som = SOM((3, 4), missing=True, feature_weight=np.sqrt(areas)).fit(days)
    print("the types of the first days:", *som.predict(days[:20]).tolist())

    analysis.plot_fields(som, fields.shape[1:], days, coordinates=(latitude, longitude), label="anomaly")
    pyplot.savefig(args.out, dpi=85)


if __name__ == "__main__":
    main()

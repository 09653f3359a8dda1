"""Classify the land cover of a satellite scene, and cut the scene into regions.

`segment` takes any number of bands in their own units, and leaves out the pixels that have no data. Its
palette holds each class's mean spectrum. With `--labels`, the classes are written as a GeoTIFF that lies
where the scene does.

    python examples/satellite_scene.py [scene.tif] [--classes 5] [--labels classes.tif] [--out picture.png]
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot

from torchgeosom import segment
from torchgeosom.image import Bands, false_color, outline, read_bands, write_labels

# Reflectance times 10,000 in blue, green, red, near infrared and two bands of short-wave infrared.
WATER = 600, 500, 300, 150, 80, 50
LAND = [
    (300, 500, 300, 2800, 1300, 600),  # forest
    (500, 900, 600, 4500, 2300, 1100),  # crops
    (1000, 1400, 1900, 2600, 3600, 3000),  # bare soil
    (1600, 1700, 1800, 2000, 2200, 2000),  # buildings
]


def farmland() -> Bands:
    """Fields beside a river, with a cloud and a corner that have no data."""
    random = torch.Generator().manual_seed(1)
    y, x = torch.meshgrid(torch.arange(120.0), torch.arange(120.0), indexing="ij")
    field = torch.cdist(torch.stack([y, x], 2), 120 * torch.rand(20, 2, generator=random)).argmin(2)
    cover = (1 + field % len(LAND)).where((x - 50 - 14 * (y / 20).sin()).abs() > 5, 0)
    values = torch.tensor([WATER, *LAND])[cover].permute(2, 0, 1)
    values = values * (1 + 0.04 * torch.randn(values.shape, generator=random))
    return Bands(values, ((x - 92).hypot(1.5 * (y - 30)) > 16) & (x + y > 25), georeference=())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", nargs="?", type=Path, help="a TIFF; by default, generated farmland")
    parser.add_argument("--classes", type=int, default=5)
    parser.add_argument("--labels", type=Path, help="also write the classes to this .tif")
    parser.add_argument("--out", type=Path, default=Path("satellite_scene.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the files")
    args = parser.parse_args()
    for path in args.out, args.labels:
        if path and path.exists() and not args.force:
            parser.error(f"{path} exists; pass --force to overwrite it")

    cube, mask, georeference = read_bands(args.scene) if args.scene else farmland()
    classes, spectra, _ = segment(cube, args.classes, mask=mask, bands=True)
    regions = segment(cube, by="region", mask=mask, bands=True).indices
    if args.labels:
        write_labels(classes, args.labels, georeference=georeference, overwrite=args.force)

    figure, (left, middle, right) = pyplot.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
    left.imshow(outline(false_color(cube, mask), regions).permute(1, 2, 0), interpolation="nearest")
    left.set(title="regions, over false colour", xticks=[], yticks=[])
    colours = pyplot.get_cmap("tab10" if args.classes <= 10 else "turbo", max(10, args.classes))
    middle.imshow(colours.with_extremes(under="white")(classes.numpy()), interpolation="nearest")
    middle.set(title="classes", xticks=[], yticks=[])
    for label, spectrum in enumerate(spectra):
        right.plot(range(1, len(cube) + 1), spectrum, ".-", color=colours(label))
        print(f"class {label}: {(classes == label).sum() / mask.sum():.1%} of the pixels with data")
    right.set(title="each class's mean spectrum", xlabel="band")
    figure.savefig(args.out)


if __name__ == "__main__":
    main()

"""Segment an image by colour, with a geodesic map and with a Euclidean one.

The light and the shade of one object lie far apart in colour, but a dense trail of colours joins them.
A Euclidean map cuts that trail to lower its squared error. A geodesic map measures distances along the trail,
so it tends to keep the object whole.

    python examples/colour_segmentation.py [photo.jpg] [--segments 4] [--out picture.png]
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot
from torch import Tensor

from torchgeosom import SOM, read_image, segment
from torchgeosom.image import rgb_to_luv


def shaded_balls() -> Tensor:
    """Three balls that are lit from the upper left, on a plain wall: `(3, 150, 330)` uint8."""
    y, x = torch.meshgrid(torch.arange(150.0), torch.arange(330.0), indexing="ij")
    image = torch.tensor([0.80, 0.80, 0.76])[:, None, None].repeat(1, 150, 330)
    for centre, colour in (60, (1.0, 0.25, 0.15)), (165, (1.0, 0.6, 0.15)), (270, (0.65, 0.85, 0.2)):
        across, down = (x - centre) / 48, (y - 75) / 48
        height = (1 - across**2 - down**2).clamp(min=0).sqrt()
        light = 0.3 + 0.7 * (0.6 * height - 0.55 * across - 0.55 * down).clamp(min=0)
        image = (torch.tensor(colour)[:, None, None] * light).where(height > 0, image)
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    return (255 * image + noise).round().clamp(0, 255).byte()


def mean_colours(image: Tensor, labels: Tensor) -> Tensor:
    """Paint each segment its mean colour."""
    painted = image.clone()
    for label in labels.unique():
        painted[:, labels == label] = image[:, labels == label].float().mean(1, keepdim=True).round().byte()
    return painted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, three shaded balls")
    parser.add_argument("--segments", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("colour_segmentation.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    image = read_image(args.image)[:3] if args.image else shaded_balls()
    geodesic = segment(image, args.segments).image
    colours = rgb_to_luv(image.flatten(1).T)
    labels = SOM(args.segments, sigma=(args.segments / 4, 0.1)).fit_predict(colours)
    euclidean = mean_colours(image, labels.view(image.shape[1:]))

    height = 3.6 * image.shape[1] / image.shape[2] + 0.4
    figure, axes = pyplot.subplots(1, 3, figsize=(11, height), layout="constrained")
    pictures = {"image": image, "Euclidean map": euclidean, "geodesic map": geodesic}
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        ax.imshow(picture.permute(1, 2, 0))
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(args.out)
    print(f"{args.out}: {args.segments} segments by each map")


if __name__ == "__main__":
    main()

"""Segment an image after Dong and Xie (2005): a SOM in CIELUV, and then simulated annealing.

A 16 x 16 map reduces the image's colours to 256 units. Annealing then groups the units, and each pixel takes
its unit's group. The details are our reading of the method: the energy is the groups' squared error, with
each unit weighted by its pixels; a move gives one unit another group; and the temperature falls by a
constant factor. The plain SOM beside it has one unit for each segment.

    python examples/dong_xie.py [photo.jpg] [--segments 6] [--out picture.png]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib import pyplot
from torch import Tensor

from torchgeosom import SOM, metrics, read_image
from torchgeosom.image import rgb_to_luv


def colour_clouds() -> Tensor:
    """Smooth random colours, `(3, 160, 160)` uint8."""
    coarse = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(2))
    return (255 * torch.nn.functional.interpolate(coarse, 160, mode="bicubic")[0]).clamp(0, 255).byte()


def anneal(units: Tensor, hits: Tensor, count: int, sweeps: int = 150) -> Tensor:
    """Each unit's group. A unit draws its next one with a probability of `exp(-energy / temperature)`."""
    rng, points, mass = np.random.default_rng(0), units.double().numpy(), hits.numpy() + 1e-6
    groups = rng.integers(count, size=len(points))
    members = np.eye(count)[groups].T * mass
    sums, sizes = members @ points, members.sum(1) + 1e-9
    start = mass @ np.square(points - np.average(points, 0, mass)).sum(1) / len(points)
    for temperature in start * np.geomspace(2, 1e-3, sweeps):
        for unit, noise in enumerate(rng.gumbel(size=(len(points), count))):
            point, weight = points[unit], mass[unit]
            sums[groups[unit]] -= weight * point
            sizes[groups[unit]] -= weight
            # This is how much each group's squared error would rise if the unit joined it.
            rise = np.square(sums / sizes[:, None] - point).sum(1) * sizes * weight / (sizes + weight)
            groups[unit] = (noise - rise / (temperature + 1e-12)).argmax()
            sums[groups[unit]] += weight * point
            sizes[groups[unit]] += weight
    return torch.from_numpy(groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, smooth random colours")
    parser.add_argument("--segments", type=int, default=6)
    parser.add_argument("--out", type=Path, default=Path("dong_xie.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    image = read_image(args.image)[:3] if args.image else colour_clouds()
    pixels = image.flatten(1).T
    colours = rgb_to_luv(pixels)
    som = SOM((16, 16), sigma=(4, 0.3)).fit(colours)
    annealed = anneal(som.weight, som.hits(colours), args.segments)[som.predict(colours)]
    plain = SOM(args.segments, sigma=(args.segments / 4, 0.1), epochs=30).fit_predict(colours)

    figure, axes = pyplot.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
    axes[0].imshow(image.permute(1, 2, 0))
    for ax, name, labels in zip(axes[1:], ["plain SOM", "annealed"], [plain, annealed], strict=True):
        painted = torch.empty_like(pixels)
        for label in labels.unique():
            painted[labels == label] = pixels[labels == label].float().mean(0).round().byte()
        ax.imshow(painted.reshape(*image.shape[1:], 3))
        ax.set_title(title := f"{name}: PSNR {metrics.psnr(pixels, painted):.2f} dB")
        print(title)
    pyplot.setp(axes, xticks=[], yticks=[])
    axes[0].set_title("image")
    figure.savefig(args.out)
    print("The details are our reading of Dong and Xie (2005).")


if __name__ == "__main__":
    main()

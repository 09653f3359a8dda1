"""Cluster a folder of images by their colours, with OVMMSOM (Sánchez Huertas et al. 2013).

Each image is described by MPEG-7's Color Layout. A median map trains on the descriptors until the CDbw of its
regions stops improving, and those regions are the clusters. The picture shows an image at each unit that has
one, on its cluster's colour.

    python examples/image_collection.py [folder] [--clusters 4] [--out picture.png]
"""

import argparse
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot
from PIL import Image, ImageDraw

from torchgeosom.image import cluster_images, describe, find_images, plot_collection

# The colours of the sky, the sun and the ground.
LANDSCAPES = {
    "meadow": [(130, 190, 240), (255, 240, 150), (70, 150, 60)],
    "desert": [(190, 220, 240), (255, 255, 230), (220, 170, 90)],
    "sunset": [(240, 120, 70), (255, 220, 90), (60, 40, 80)],
    "night": [(15, 25, 70), (230, 230, 240), (20, 40, 45)],
}


def draw_landscapes(folder: Path) -> None:
    """Write 40 pictures of each kind, with the brightness, the sun and the hill varied."""
    rng = random.Random(0)
    for name, colours in LANDSCAPES.items():
        for index in range(40):
            brightness = rng.uniform(0.85, 1)
            sky, sun, ground = (tuple(round(brightness * value) for value in colour) for colour in colours)
            draw = ImageDraw.Draw(image := Image.new("RGB", (96, 96), sky))
            draw.circle((rng.randint(12, 84), rng.randint(14, 40)), 10, sun)
            draw.circle((rng.randint(20, 76), rng.randint(165, 180)), 120, ground)
            image.save(folder / f"{name}-{index}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="by default, drawings of four landscapes")
    parser.add_argument("--clusters", type=int, help="by default, the count is found")
    parser.add_argument("--out", type=Path, default=Path("image_collection.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    with TemporaryDirectory() as scratch:
        if args.folder is None:
            draw_landscapes(Path(scratch))
        descriptors, paths, errors = describe(find_images(args.folder or Path(scratch)).images)
        for error in errors:
            print(f"skipped: {error}")
        som = cluster_images(descriptors, args.clusters)
        figure, ax = pyplot.subplots(figsize=(7, 6), layout="constrained")
        plot_collection(som, descriptors, paths, ax=ax)
    figure.savefig(args.out)

    clusters = som.classify(descriptors)
    for cluster in clusters.unique().tolist():
        names = [path.name for path, own in zip(paths, clusters, strict=True) if own == cluster]
        print(f"cluster {cluster}: {len(names)} images, such as {', '.join(names[:3])}")


if __name__ == "__main__":
    main()

"""Code an image's blocks with two kinds of unit, after Wang, Lee and Hsieh (2009).

The 4 x 4 blocks of a grey image are classed as edges or as smooth, and each class gets a SOM of its own. The
two share one codebook. The details are our reading of the method: a block is an edge if its standard
deviation is over 12 grey levels, and in each round the codebook is divided in proportion to the classes'
squared errors. The plain SOM beside it has the whole codebook and the same training.

    python examples/wang_lee_hsieh.py [photo.jpg] [--codes 256] [--out picture.png]
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot
from torch import Tensor
from torch.nn.functional import fold, unfold

from torchgeosom import SOM, metrics, read_image

SIDE, EDGE, ROUNDS = 4, 12 / 255, 4


def discs() -> Tensor:
    """Overlapping discs on a soft gradient, `(1, 256, 256)` in [0, 1]."""
    y, x = torch.meshgrid(*[torch.linspace(0, 1, 256)] * 2, indexing="ij")
    image = 0.2 + 0.3 * (x + y)
    for across, down, size, grey in torch.rand(25, 4, generator=torch.Generator().manual_seed(0)):
        inside = (256 * (0.04 + 0.1 * size - (x - across).hypot(y - down))).clamp(0, 1)
        image = image.lerp(0.8 * grey + 0.2 * y, inside)
    return image[None]


def coded(blocks: Tensor, codes: int) -> Tensor:
    """Each block's nearest unit in a chain of this length. The neighbourhood ends too narrow to blur."""
    if not len(blocks):
        return blocks
    som = SOM(codes, sigma=(codes / 4, 0.1), epochs=30).fit(blocks)
    return som.weight[som.predict(blocks)]


def coded_by_class(blocks: Tensor, is_edge: Tensor, codes: int) -> Tensor:
    """The blocks as the two maps code them, once the codebook has been shared out."""
    result, share = torch.empty_like(blocks), 0.5
    for _ in range(ROUNDS):
        edge_codes = min(max(1, round(share * codes)), codes - 1)
        result[is_edge] = coded(blocks[is_edge], edge_codes)
        result[~is_edge] = coded(blocks[~is_edge], codes - edge_codes)
        errors = (result - blocks).square().sum(1)
        # Moving only halfway keeps the share from swinging back and forth.
        share = (share + float(errors[is_edge].sum() / errors.sum().clamp(min=1e-12))) / 2
    print(f"{is_edge.float().mean():.0%} of the blocks are edges, and get {edge_codes} of the {codes} codes")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, overlapping discs")
    parser.add_argument("--codes", type=int, default=256)
    parser.add_argument("--out", type=Path, default=Path("wang_lee_hsieh.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    image = read_image(args.image)[:3].float().mean(0, keepdim=True) / 255 if args.image else discs()
    blocks = unfold(image, SIDE, stride=SIDE).T
    is_edge = blocks.std(1) > EDGE
    results = {
        "plain SOM": coded(blocks, args.codes),
        "two classes": coded_by_class(blocks, is_edge, args.codes),
    }

    figure, axes = pyplot.subplots(1, 3, figsize=(8.1, 3), layout="constrained")
    for ax, (title, result) in zip(axes, ({"image": blocks} | results).items(), strict=True):
        if result is not blocks:
            title += f": PSNR {metrics.psnr(blocks, result):.2f} dB"
            edges = metrics.psnr(blocks[is_edge], result[is_edge]) if is_edge.any() else torch.nan
            print(f"{title}, and {edges:.2f} dB on the edges")
        ax.imshow(fold(result.T, image.shape[1:], SIDE, stride=SIDE)[0], cmap="gray", vmin=0, vmax=1)
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(args.out)
    print("The details are our reading of Wang, Lee and Hsieh (2009).")


if __name__ == "__main__":
    main()

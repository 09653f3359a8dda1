"""Train a small image tokenizer, and draw its ordered codebook beside its reconstructions.

Each 4 x 4 patch becomes three tokens. The first gives a rough patch, and each further one refines it.

    python examples/tokenizer.py [photo.jpg] [--out picture.png]
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot
from torch import nn
from torchvision.utils import make_grid

from torchgeosom import ResidualSOMLayer, metrics, read_image
from torchgeosom.image import sample_photograph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a built-in photograph")
    parser.add_argument("--out", type=Path, default=Path("tokenizer.png"))
    parser.add_argument("--force", action="store_true", help="overwrite the picture")
    args = parser.parse_args()
    if args.out.exists() and not args.force:
        parser.error(f"{args.out} exists; pass --force to overwrite it")

    torch.manual_seed(0)
    image = read_image(args.image or sample_photograph())[None, :3] / 255
    size = [max(4, round(side / max(image.shape[2:]) * 64) * 4) for side in image.shape[2:]]
    image = nn.functional.interpolate(image, size, mode="area")
    patches = image[0].unfold(1, 4, 1).unfold(2, 4, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)

    encoder, decoder = nn.Conv2d(3, 16, 4, stride=4), nn.ConvTranspose2d(16, 3, 4, stride=4)
    layer = ResidualSOMLayer((16, 16), dim=16, channel_dim=1, stages=3, dropout=0.5)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 5e-3)
    for batch in torch.randint(len(patches), (350, 512)):
        quantized, _, loss = layer(encoder(patches[batch] - 0.5))
        optimizer.zero_grad()
        (nn.functional.mse_loss(decoder(quantized) + 0.5, patches[batch]) + loss).backward()
        optimizer.step()

    with torch.no_grad():
        tokens = layer.eval()(encoder(image - 0.5)).index
        tiles = decoder(layer.decode(torch.arange(256).view(-1, 1, 1, 1))) + 0.5
        pictures = {"the first stage's codebook": make_grid(tiles, 16, 1, pad_value=1)[None], "image": image}
        for stages in 1, 3:
            result = (decoder(layer.decode(tokens[..., :stages])) + 0.5).clamp(0, 1)
            pictures[f"{stages} of 3 stages: {metrics.psnr(image, result).item():.1f} dB"] = result

    figure, axes = pyplot.subplots(1, 4, figsize=(12, 3.6), layout="constrained")
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        ax.imshow(picture[0].permute(1, 2, 0).clamp(0, 1), interpolation="nearest")
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(args.out, bbox_inches="tight")
    print(f"{args.out}: {tokens.numel():,} tokens of 8 bits")


if __name__ == "__main__":
    main()

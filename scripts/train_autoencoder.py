"""Train an autoencoder with a SOM for its codebook, and log it for TensorBoard. Copy and edit this.

python scripts/train_autoencoder.py                               # patches of a built-in photograph
python scripts/train_autoencoder.py images.npy --codes 1024 --stages 2 --steps 5000
torchrun --standalone --nproc-per-node 2 scripts/train_autoencoder.py photos/

A .npy file holds (N, H, W) or (N, C, H, W), as uint8 or in [0, 1]. Photographs are cut into 32 x 32 patches.
A tenth of the images is held out for the PSNR. The run's folder holds its log and the network, as network.pt.
"""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torchvision.utils import make_grid

from torchgeosom import ResidualSOMLayer, SOMLayer, TensorBoardLogger, metrics, read_image
from torchgeosom.image import find_images, sample_photograph


class Autoencoder(nn.Module):
    """One code for each 4 x 4 pixels."""

    def __init__(self, channels: int, dim: int, codebook: nn.Module, width: int = 32) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(channels, width, 4, 2, 1), nn.GELU()),
            *(nn.Conv2d(width, width, 4, 2, 1), nn.GELU()),
            nn.Conv2d(width, dim, 1),
        )
        self.decoder = nn.Sequential(
            *(nn.Conv2d(dim, width, 3, 1, 1), nn.GELU()),
            *(nn.ConvTranspose2d(width, width, 4, 2, 1), nn.GELU()),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
        )
        self.codebook = codebook

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The reconstructions, their codes, and the training loss."""
        quantized, index, commitment = self.codebook(self.encoder(images - 0.5))
        result = self.decoder(quantized) + 0.5
        return result, index, nn.functional.mse_loss(result, images) + commitment


def read(path: Path) -> Tensor:
    """`(N, C, H, W)` in [0, 1], with sides that are multiples of 4."""
    if path.suffix.lower() == ".npy":
        images = torch.from_numpy(np.load(path))
        if images.ndim not in (3, 4) or len(images) < 2:
            raise ValueError(f"{path} must hold (N, H, W) or (N, C, H, W), got {tuple(images.shape)}")
        images = images if images.ndim == 4 else images[:, None]
        images = images[..., : images.shape[2] // 4 * 4, : images.shape[3] // 4 * 4]
    else:
        photos = (read_image(photo)[:3] for photo in (find_images(path).images if path.is_dir() else [path]))
        tiles = [photo.unfold(1, 32, 32).unfold(2, 32, 32) for photo in photos if min(photo.shape[1:]) >= 32]
        if not tiles:
            raise ValueError(f"{path} holds no image of 32 x 32 pixels or more")
        images = torch.cat([tile.permute(1, 2, 0, 3, 4).flatten(0, 1) for tile in tiles])
    return images.float() if images.is_floating_point() else images / 255


def make_codebook(args: argparse.Namespace) -> SOMLayer | ResidualSOMLayer:
    """The lattice is as near to a square as the number of codes allows."""
    codes = args.side**2 if args.codes is None else args.codes
    if codes < 1:
        raise ValueError(f"the number of codes must be positive, got {codes}")
    rows = max(n for n in range(1, math.isqrt(codes) + 1) if codes % n == 0)
    shape, settings = (rows, codes // rows), {"learnable": args.learnable, "seed": args.seed}
    if args.stages == 1:
        return SOMLayer(shape, args.dim, channel_dim=1, **settings)
    return ResidualSOMLayer(shape, args.dim, channel_dim=1, stages=args.stages, **settings)


@torch.no_grad()
def log(logger: TensorBoardLogger, network: Autoencoder, layer: SOMLayer, test: Tensor, step: int) -> float:
    """Log the network, and the `layer` that is its first stage."""
    result = network.eval()(test)[0].clamp(0, 1)
    psnr = metrics.psnr(test, result).item()
    logger.log_layer(layer, network.encoder(test - 0.5).movedim(1, layer.channel_dim), step)
    logger.writer.add_scalar("quality/psnr", psnr, step)
    logger.writer.add_image("image/reconstructions", make_grid(torch.cat([test[:8], result[:8]])), step)
    tiles = network.decoder(layer.weight[:, :, None, None]) + 0.5
    tiles = nn.functional.interpolate(tiles, scale_factor=4).clamp(0, 1)
    logger.writer.add_image("image/decoded_lattice", make_grid(tiles, layer.lattice.shape[1], 1), step)
    network.train()
    return psnr


def train(args: argparse.Namespace, device: torch.device, rank: int) -> None:
    torch.manual_seed(args.seed)
    images = read(args.data or sample_photograph())
    images, held_out = images[torch.randperm(len(images))], min(max(1, len(images) // 10), 512)
    test, images = images[:held_out].to(device), images[held_out:]
    codebook = make_codebook(args)
    layer = codebook if isinstance(codebook, SOMLayer) else codebook.layers[0]
    network = Autoencoder(images.shape[1], args.dim, codebook).to(device)
    model = nn.parallel.DistributedDataParallel(network) if distributed.is_initialized() else network
    optimizer = torch.optim.Adam(network.parameters(), args.learning_rate)
    torch.manual_seed(args.seed + 1000 * rank)  # each rank draws its own batches

    settings = {name: getattr(args, name) for name in ("steps", "batch_size", "learning_rate")}
    with TensorBoardLogger(args.logdir, hparams=settings) as logger:
        for step in range(1, args.steps + 1):
            loss = model(images[torch.randint(len(images), (args.batch_size,))].to(device))[2]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0 and (step % 100 == 0 or step == args.steps):
                logger.writer.add_scalar("train/loss", loss.item(), step)
                psnr = log(logger, network, layer, test, step)
                print(f"step {step}: PSNR {psnr:.2f} dB, {layer.usage():.0%} of the codes in use")
        if rank == 0:
            torch.save(network.state_dict(), logger.folder / "network.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a .npy file, a photograph or a folder of them")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--side", type=int, default=16, help="the codebook has side^2 codes")
    size.add_argument("--codes", type=int, help="the codebook's size, in each stage")
    parser.add_argument("--stages", type=int, default=1, help="residual stages")
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--learnable", action="store_true", help="train the codebook by gradients")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", type=Path, default=Path("runs/autoencoder"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    device, launched = torch.device(args.device), "LOCAL_RANK" in os.environ
    if launched:
        if device.type == "cuda":
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        train(args, device, distributed.get_rank() if launched else 0)
        if launched:
            distributed.barrier()
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    finally:
        if launched:
            distributed.destroy_process_group()


if __name__ == "__main__":
    main()

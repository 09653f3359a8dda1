"""SOMLayer beside vector-quantize-pytorch's VectorQuantize."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from statistics import mean

import numpy as np
import torch
from torch import Tensor, nn

from torchgeosom import SOMLayer, metrics
from train_autoencoder import Autoencoder

from .inputs import patches
from .timing import Row, Timing, timed

PEERS = {"VectorQuantize": {}, "VectorQuantize, rotation_trick=False": {"rotation_trick": False}}


def training_call(args: argparse.Namespace) -> Iterator[Row]:
    """A forward call with its update, and the backward pass to the input."""
    for rows, dim, side, calls in (1500, 16, 16, 200), (16_000, 64, 64, 1), (200, 8, 8, 200):
        yield beside_the_faster_peer(args, rows, dim, side, calls)


def beside_the_faster_peer(args: argparse.Namespace, rows: int, dim: int, side: int, calls: int) -> Row:
    from vector_quantize_pytorch import VectorQuantize

    ours = time_training(args, SOMLayer((side, side), dim), rows, dim, calls)
    theirs = {
        name: time_training(args, VectorQuantize(dim, side**2, **options), rows, dim, calls)
        for name, options in PEERS.items()
    }
    peer = min(theirs, key=lambda name: theirs[name].typical)
    return Row(f"{calls} x {rows:,} x {dim}, {side**2:,} codes", ours, peer, theirs[peer])


def time_training(args: argparse.Namespace, codebook: nn.Module, rows: int, dim: int, calls: int) -> Timing:
    batches = cycle([z.requires_grad_() for z in torch.randn(4, 1, rows, dim, device=args.device)])
    codebook.to(args.device)

    def run() -> None:
        for _ in range(calls):
            quantized, _, loss = codebook(next(batches))
            (quantized.sum() + loss).backward()

    return timed(run, args.repeats)


def autoencoder(args: argparse.Namespace) -> Iterator[Row]:
    """The script's network, 256 codes, 1,500 steps of 32 images, three seeds."""
    from vector_quantize_pytorch import VectorQuantize

    sets = {"patches": patches(args.data, 5000, 28).view(-1, 3, 28, 28)}
    if args.data and (path := args.data / "real/mnist5k.npz").exists():
        sets["mnist5k"] = torch.from_numpy(np.load(path)["x"]).view(-1, 1, 28, 28) / 255
    codebooks: dict[str, Callable[[], nn.Module]] = {
        "SOMLayer": partial(SOMLayer, (16, 16), 16, channel_dim=1),
        **{
            name: partial(VectorQuantize, 16, 256, accept_image_fmap=True, **options)
            for name, options in PEERS.items()
        },
    }
    for data, images in sets.items():
        for name, make in codebooks.items():
            runs = [held_out_scores(images.to(args.device), make, seed) for seed in range(3)]
            psnr, used, error = map(mean, zip(*runs, strict=True))
            order = f", topographic error {error:.2f}" if name == "SOMLayer" else ""
            yield Row(f"{data}, {name}", None, note=f"{psnr:.2f} dB, {used:.1%} of the codes{order}")


def held_out_scores(
    images: Tensor, make: Callable[[], nn.Module], seed: int, steps: int = 1500
) -> list[float]:
    """On 1,000 held-out images: the PSNR, the share of the codes in use, and a layer's topographic error."""
    torch.manual_seed(seed)
    test, images = images[torch.randperm(len(images))].tensor_split([1000])
    network = Autoencoder(images.shape[1], 16, make()).to(images.device)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for batch in torch.randint(len(images), (steps, 32), generator=torch.Generator().manual_seed(seed)):
        optimizer.zero_grad()
        network(images[batch])[2].backward()
        optimizer.step()
    with torch.no_grad():
        result, index, _ = network.eval()(test)
        z, layer = network.encoder(test - 0.5).movedim(1, -1), network.codebook
    error = layer.topographic_error(z, diagonal=True) if isinstance(layer, SOMLayer) else 1
    return [metrics.psnr(test, result.clamp(0, 1)).item(), len(index.unique()) / 256, error]

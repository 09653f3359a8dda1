"""SOMLayer beside vector-quantize-pytorch's VectorQuantize and ResidualVQ."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from torchgeosom import ResidualSOMLayer, SOMLayer, metrics, order_codebook, soft_targets
from train_autoencoder import Autoencoder, read

from .inputs import photographs
from .timing import Row, Timing, timed

TUNED = {
    "kmeans_init": True,
    "dead_code_threshold_ratio": 0.1,
    "rotation_trick": False,
    "commitment_weight": 0.25,
}
PEERS: dict[str, dict[str, Any]] = {
    "VectorQuantize, tuned": TUNED,
    "VectorQuantize, rotation_trick=False": {"rotation_trick": False},
}
PRIOR_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "hard targets": cross_entropy,
    "uniform smoothing": partial(cross_entropy, label_smoothing=0.3),
    "soft targets": lambda logits, index: cross_entropy(logits, soft_targets(index, (32, 32))),
}
DIM = 16


class Case(NamedTuple):
    side: int  # the codebook has side^2 codes
    stages: int = 1
    cosine: bool = False

    def __str__(self) -> str:
        stages = f"{self.stages} stages of " if self.stages > 1 else ""
        return f"{stages}{self.side**2:,} {'cosine ' if self.cosine else ''}codes"

    def ours(self, **settings: Any) -> nn.Module:
        settings |= {"channel_dim": 1, "metric": "cosine" if self.cosine else "euclidean"}
        if self.stages == 1:
            return SOMLayer((self.side, self.side), DIM, **settings)
        return ResidualSOMLayer((self.side, self.side), DIM, stages=self.stages, **settings)

    def peer(self) -> nn.Module:
        return Peer(self)


class Peer(nn.Module):
    """The tuned peer, with the layer's interface: channels first, one loss, and `decode`."""

    def __init__(self, case: Case) -> None:
        from vector_quantize_pytorch import ResidualVQ, VectorQuantize

        super().__init__()
        settings = TUNED | {"dim": DIM, "codebook_size": case.side**2, "use_cosine_sim": case.cosine}
        self.quantizer = (
            ResidualVQ(num_quantizers=case.stages, **settings)
            if case.stages > 1
            else VectorQuantize(**settings)
        )

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        quantized, index, loss = self.quantizer(z.flatten(2).mT)
        return quantized.mT.reshape(z.shape), index.unflatten(1, z.shape[2:]), loss.sum()

    def decode(self, index: Tensor) -> Tensor:
        codes = self.quantizer.get_output_from_indices(index.flatten(1, 2))
        return codes.mT.unflatten(2, index.shape[1:3])


CASES = Case(16), Case(32), Case(64), Case(16, cosine=True), Case(16, stages=2), Case(16, stages=4)


def training_call(args: argparse.Namespace) -> Iterator[Row]:
    """A forward call with its update, and the backward pass to the input."""
    torch.empty(
        7_000_000
    )  # Once it has freed a large block, glibc keeps such blocks, as it does in training.
    for rows, dim, side, calls in (1024, 16, 16, 210), (1024, 16, 64, 30), (200, 8, 8, 210):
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
    count = max(4, min(64, 2**20 // (rows * dim)))  # Enough batches that most codes find rows.
    batches = cycle([z.requires_grad_() for z in torch.randn(count, 1, rows, dim, device=args.device)])
    codebook.to(args.device)

    def run() -> None:
        for _ in range(calls):
            quantized, _, loss = codebook(next(batches))
            (quantized.sum() + loss).backward()

    return timed(run, args.repeats)


def autoencoder(args: argparse.Namespace) -> Iterator[Row]:
    """Each codebook in the script's network, as means of three seeds."""
    for name, images in image_sets(args.data).items():
        runs: list[tuple[Case, str, Any]] = [
            (case, who, make) for case in CASES for who, make in (("ours", case.ours), ("peer", case.peer))
        ]
        runs.append((CASES[0], "learnable", partial(CASES[0].ours, learnable=True)))
        for case, who, make in runs:
            results = [scores(*trained(images.to(args.device), make, seed), case) for seed in range(3)]
            psnr, used, flipped = map(mean, zip(*results, strict=True))
            note = f"{psnr:.2f} dB, {used:.1%} of the codes; {flipped:.2f} dB with flipped bits"
            yield Row(f"{name}, {case}, {who}", None, note=note)


def tokens(args: argparse.Namespace) -> Iterator[Row]:
    """With 1,024 codes and one seed: a shift of the input, soft targets, and the peer's codebook in order."""
    case = Case(32)
    for name, images in image_sets(args.data).items():
        network, test = trained(images.to(args.device), case.ours, 0)
        index = network(test)[1]
        for kind, loss in PRIOR_LOSSES.items():
            yield Row(f"{name}, a prior on {kind}", None, note=f"{prior_bits(index, loss):.2f} bits a token")
        yield Row(
            f"{name}, 50 steps after a shift", None, note=f"{use_after_shift(network, test):.1%} of the codes"
        )
        peer: Any = trained(images.to(args.device), case.peer, 0)[0]
        codes, before = peer.codebook.quantizer.codebook, scores(peer, test, case)[2]
        peer.codebook = case.ours(init=codes[order_codebook(codes, (32, 32))]).to(args.device).eval()
        note = f"from {before:.2f} to {scores(peer, test, case)[2]:.2f} dB with flipped bits"
        yield Row(f"{name}, the peer's codebook ordered", None, note=note)


@torch.no_grad()
def use_after_shift(network: Any, test: Tensor) -> float:
    """The share of the codes in use, 50 steps after every channel has moved by two standard deviations."""
    z, layer = network.encoder(test - 0.5), network.codebook.train()
    z += 2 * z.std((0, 2, 3), keepdim=True)
    for batch in torch.randint(len(z), (50, round(1024 / z[0, 0].numel()))):
        layer(z[batch])
    return layer.usage(layer.eval()(z).index).item()


def prior_bits(index: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> float:
    """The held-out bits of a small network that predicts a token from the tokens to its left and above."""
    torch.manual_seed(0)
    padded = pad(index, (1, 0, 1, 0), value=1024)
    rows = torch.stack([padded[:, 1:, :-1], padded[:, :-1, 1:], index], -1).flatten(0, 2)
    test, rows = rows.tensor_split([len(rows) // 5])
    prior = nn.Sequential(
        nn.Embedding(1025, 32), nn.Flatten(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1024)
    )
    optimizer, lengths = torch.optim.Adam(prior.to(index.device).parameters(), 5e-3, fused=True), []
    for step, batch in enumerate(rows[torch.randint(len(rows), (1500, 256))], 1):
        optimizer.zero_grad()
        loss(prior(batch[:, :2]), batch[:, 2]).backward()
        optimizer.step()
        if step % 150 == 0:  # Each loss is stopped at its own best step.
            lengths.append(cross_entropy(prior(test[:, :2]), test[:, 2]).item() / np.log(2))
    return min(lengths)


def image_sets(data: Path | None) -> dict[str, Tensor]:
    sets = {"patches": torch.cat([read(path) for path in photographs(data)])}
    if data and (path := data / "real/mnist5k.npz").exists():
        sets["mnist5k"] = torch.from_numpy(np.load(path)["x"]).view(-1, 1, 28, 28) / 255
    return sets


def trained(
    images: Tensor, make: Callable[[], nn.Module], seed: int, steps: int = 800
) -> tuple[Autoencoder, Tensor]:
    """The script's network after steps of about 1,024 vectors, and the held-out fifth of the images."""
    torch.manual_seed(seed)
    test, images = images[torch.randperm(len(images))].tensor_split([len(images) // 5])
    batches = torch.randint(len(images), (steps, round(1024 * 16 / images[0, 0].numel())))
    network = Autoencoder(images.shape[1], DIM, nn.Identity())  # Each codebook gets the same initial network.
    network.codebook = make()
    optimizer = torch.optim.Adam(network.to(images.device).parameters(), 2e-3, fused=True)
    for batch in batches:
        optimizer.zero_grad()
        network(images[batch])[2].backward()
        optimizer.step()
    return network.eval(), test


@torch.no_grad()
def scores(network: Any, test: Tensor, case: Case) -> list[float]:
    """The PSNR, the share of the codes in use in the worst stage, and the PSNR with 1% of bits flipped."""
    index = torch.cat([network(batch)[1] for batch in test.split(16)])
    bits = 2 ** torch.arange((case.side**2 - 1).bit_length())
    flipped = torch.rand(*index.shape, len(bits), generator=torch.Generator().manual_seed(0)) < 0.01
    clean, noisy = (
        metrics.psnr(test, (network.decoder(network.codebook.decode(tokens)) + 0.5).clamp(0, 1)).item()
        for tokens in (index, index ^ (flipped * bits).sum(-1).to(index.device))
    )
    return [clean, min(len(stage.unique()) for stage in index.view(-1, case.stages).T) / case.side**2, noisy]

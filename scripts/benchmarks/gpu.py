"""The targets that are set for an H100. On a CPU the same cases run, and take minutes."""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch.nn.functional import interpolate

from torchgeosom import GeodesicSOM, cluster, metrics, ops, quantize, read_image, segment

from .clustering import curved_groups
from .flat_maps import beside_fastersom
from .inputs import patches, photographs
from .layers import beside_the_faster_peer
from .timing import Row, timed


def targets(args: argparse.Namespace, shrink: int = 1) -> Iterator[Row]:
    """Each note ends with the target, and whether it is met. `shrink` divides every size, for a trial."""
    x = patches(args.data, 480_000 // shrink, 4)[:, :34].contiguous()
    for side in 30, 100:
        if find_spec("fastersom") is None:
            yield Row(f"SOM on {side}x{side}", None, note="not run: fastersom is not installed")
            continue
        row = beside_fastersom(args, "SOM", x, max(4, side // shrink), repeats=args.repeats)
        assert row.ours
        assert row.theirs
        yield _judged(row, "3x", row.theirs.typical >= 3 * row.ours.typical)

    size, generator = 10_000 // shrink, torch.Generator().manual_seed(0)
    weights = torch.rand(size, size, generator=generator).to(args.device)
    ours = timed(partial(ops.floyd_warshall, weights), args.repeats // 2)
    yield _judged(Row(f"floyd_warshall, {size:,} dense vertices", ours), "0.15 s", ours.typical <= 0.15)

    som = GeodesicSOM((10, 10), vertices=size).to(args.device)
    ours = timed(
        partial(som.fit, torch.randn(20 * size, 3, generator=generator).to(args.device)), args.repeats // 2
    )
    yield _judged(Row(f"GeodesicSOM, {len(som.graph.vertices):,} vertices", ours), "1 s", ours.typical <= 1)

    batch = _photographs(args, max(2, 64 // shrink))
    ours = timed(partial(quantize, batch, 256), args.repeats // 2)
    rate, psnr = batch[:, 0].numel() / 1e6 / ours.typical, metrics.psnr(batch, ours.result.image)
    row = Row(f"quantize, {len(batch)} of 0.4 MP", ours, note=f"{rate:.0f} MP/s, PSNR {psnr:.1f}")
    yield _judged(row, "1,000 MP/s", rate >= 1000)

    batch = interpolate(batch.float(), (321, 481), mode="area").byte()
    ours = timed(partial(segment, batch, by="region"), args.repeats // 2)
    rate = len(batch) / ours.typical
    yield _judged(
        Row(f"regions, {len(batch)} of 481 x 321", ours, note=f"{rate:.0f} images/s"),
        "500 images/s",
        rate >= 500,
    )

    rows, truth = (
        torch.from_numpy(one).to(args.device) for one in curved_groups(1_000_000 // shrink**2, 384)
    )
    ours = timed(partial(cluster, rows), args.repeats // 4)
    row = Row(f"cluster, {len(rows):,} x 384", ours, note=f"ARI {metrics.ari(ours.result, truth):.2f}")
    yield _judged(row, "2 s", ours.typical <= 2)

    if find_spec("vector_quantize_pytorch") is None:
        yield Row("SOMLayer", None, note="not run: vector-quantize-pytorch is not installed")
    else:
        row = beside_the_faster_peer(args, 65_000 // shrink, 256, max(4, 64 // shrink), calls=10)
        assert row.ours
        assert row.theirs
        yield _judged(row, "2x", row.theirs.typical >= 2 * row.ours.typical)


def _photographs(args: argparse.Namespace, count: int) -> torch.Tensor:
    """The photographs in turn at 768 x 512, each time round a little darker, so that no two are alike."""
    images = [
        interpolate(read_image(path)[None, :3], (512, 768), mode="bicubic")[0]
        for path in photographs(args.data)
    ]
    darkened = [(images[n % len(images)] * (1 - n // len(images) / 256)).byte() for n in range(count)]
    return torch.stack(darkened).to(args.device)


def _judged(row: Row, target: str, met: bool) -> Row:
    verdict = f"target {target}: {'met' if met else 'missed'}"
    return row._replace(note=f"{row.note}; {verdict}" if row.note else verdict)

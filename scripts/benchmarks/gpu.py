"""The targets that are set for an H100. On a CPU the same cases run, and take minutes."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import interpolate

from torchgeosom import SOM, GeodesicSOM, SOMLayer, cluster, metrics, ops, quantize, read_image, segment

from .clustering import curved_groups
from .flat_maps import beside_fastersom
from .inputs import patches, photographs
from .layers import beside_the_faster_peer, time_training
from .timing import Row, timed


def cases(args: argparse.Namespace, shrink: int = 1) -> dict[str, Callable[[], Row]]:
    """Each case by its name, with the core's first. `shrink` divides every size, for a trial."""
    measures: dict[str, Callable[..., Row]] = {
        "SOM on 30x30": partial(_som, side=30),
        "SOM on 100x100": partial(_som, side=100),
        "floyd_warshall": _floyd_warshall,
        "GeodesicSOM": _geodesic_som,
        "SOMLayer": _layer,
        "cluster": _cluster,
        "quantize": _quantize,
        "regions": _regions,
    }
    return {name: partial(measure, args, shrink) for name, measure in measures.items()}


def _som(args: argparse.Namespace, shrink: int, side: int) -> Row:
    x, side = patches(args.data, 480_000 // shrink, 4)[:, :34].contiguous(), max(4, side // shrink)
    try:
        return _judged_by_ratio(beside_fastersom(args, "SOM", x, side, repeats=args.repeats), 3)
    except ModuleNotFoundError as error:
        ours = timed(partial(SOM((side, side)).to(args.device).fit_predict, x.to(args.device)), args.repeats)
        return Row(f"SOM, {len(x):,} x 34 on {side}x{side}", ours, note=f"the comparison needs {error.name}")


def _floyd_warshall(args: argparse.Namespace, shrink: int) -> Row:
    size = 10_000 // shrink
    weights = torch.rand(size, size, generator=torch.Generator().manual_seed(0)).to(args.device)
    ours = timed(partial(ops.floyd_warshall, weights), args.repeats // 2)
    return _judged(Row(f"floyd_warshall, {size:,} dense vertices", ours), "0.15 s", ours.typical <= 0.15)


def _geodesic_som(args: argparse.Namespace, shrink: int) -> Row:
    size = 10_000 // shrink
    x = torch.randn(20 * size, 3, generator=torch.Generator().manual_seed(0)).to(args.device)
    som = GeodesicSOM((10, 10), vertices=size).to(args.device)
    ours = timed(partial(som.fit, x), args.repeats // 2)
    return _judged(Row(f"GeodesicSOM, {len(som.graph.vertices):,} vertices", ours), "1 s", ours.typical <= 1)


def _layer(args: argparse.Namespace, shrink: int) -> Row:
    rows, side = 65_000 // shrink, max(4, 64 // shrink)
    try:
        return _judged_by_ratio(beside_the_faster_peer(args, rows, 256, side, calls=10), 2)
    except ModuleNotFoundError as error:
        ours = time_training(args, SOMLayer((side, side), 256), rows, 256, calls=10)
        return Row(f"10 x {rows:,} x 256, {side**2:,} codes", ours, note=f"the comparison needs {error.name}")


def _cluster(args: argparse.Namespace, shrink: int) -> Row:
    x, truth = (torch.from_numpy(one).to(args.device) for one in curved_groups(1_000_000 // shrink**2, 384))
    ours = timed(partial(cluster, x), args.repeats // 4)
    row = Row(f"cluster, {len(x):,} x 384", ours, note=f"ARI {metrics.ari(ours.result, truth):.2f}")
    return _judged(row, "2 s", ours.typical <= 2)


def _quantize(args: argparse.Namespace, shrink: int) -> Row:
    batch = _photographs(args, max(2, 64 // shrink))
    ours = timed(partial(quantize, batch, 256), args.repeats // 2)
    rate, psnr = batch[:, 0].numel() / 1e6 / ours.typical, metrics.psnr(batch, ours.result.image)
    row = Row(f"quantize, {len(batch)} of 0.4 MP", ours, note=f"{rate:.0f} MP/s, PSNR {psnr:.1f}")
    return _judged(row, "1,000 MP/s", rate >= 1000)


def _regions(args: argparse.Namespace, shrink: int) -> Row:
    batch = interpolate(_photographs(args, max(2, 64 // shrink)).float(), (321, 481), mode="area").byte()
    ours = timed(partial(segment, batch, by="region"), args.repeats // 2)
    rate = len(batch) / ours.typical
    row = Row(f"regions, {len(batch)} of 481 x 321", ours, note=f"{rate:.0f} images/s")
    return _judged(row, "500 images/s", rate >= 500)


def _photographs(args: argparse.Namespace, count: int) -> torch.Tensor:
    """The photographs in turn at 768 x 512, each time round a little darker, so that no two are alike."""
    images = [
        interpolate(read_image(path)[None, :3], (512, 768), mode="bicubic")[0]
        for path in photographs(args.data)
    ]
    darkened = [(images[n % len(images)] * (1 - n // len(images) / 256)).byte() for n in range(count)]
    return torch.stack(darkened).to(args.device)


def _judged_by_ratio(row: Row, ratio: int) -> Row:
    assert row.ours
    assert row.theirs
    return _judged(row, f"{ratio}x", row.theirs.typical >= ratio * row.ours.typical)


def _judged(row: Row, target: str, met: bool) -> Row:
    verdict = f"target {target}: {'met' if met else 'missed'}"
    return row._replace(note=f"{row.note}; {verdict}" if row.note else verdict)

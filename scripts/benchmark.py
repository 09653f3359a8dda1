"""Time torchgeosom beside its peers, in one run on the same data, and print the ratios.

python scripts/benchmark.py [JOB ...] [--data DIR] [--device cuda]

DIR, or DIR/photos, holds photographs; without it the built-in sample is used. The peers come with the
`bench` extra, and always run on the CPU.
"""

import argparse
import multiprocessing
import platform
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgeosom import GeodesicSOM, metrics, ops, read_image, segment
from torchgeosom.image import sample_photograph


class Timing(NamedTuple):
    first: float  # seconds, for the first call on this input
    typical: float  # the median of the calls after it
    result: Any


class Row(NamedTuple):
    case: str
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    note: str = ""

    def __str__(self) -> str:
        ours = f"{self.ours.typical:.3f} ({self.ours.first:.3f})"
        theirs = f"{self.theirs.typical:.3f}" if self.theirs else ""
        ratio = f"{self.theirs.typical / self.ours.typical:.1f}x" if self.theirs else ""
        return f"| {' | '.join([self.case, ours, self.peer, theirs, ratio, self.note])} |"


def timed(call: Callable[[], Any], repeats: int) -> Timing:
    seconds = []
    time.sleep(0.2)  # let the threads of the last library stop spinning
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], median(seconds[1:] or seconds), result)


def peak_memory(call: Callable[[], Any]) -> str:
    """The peak resident size of a new process that makes this call, the import of torch included."""
    if sys.platform != "linux":
        return "memory not measured"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return f"peak {pool.submit(_peak_after, call).result():.2f} GiB"


def _peak_after(call: Callable[[], Any]) -> float:
    call()
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20


def shortest_paths(args: argparse.Namespace) -> Iterator[Row]:
    """All distances in 8-neighbour graphs of random points in 3-D."""
    from scipy.sparse import csgraph
    from sklearn.neighbors import kneighbors_graph

    for size, kind in [(200, "undirected"), (2000, "undirected"), (2000, "directed"), (6000, "undirected")]:
        graph = kneighbors_graph(np.random.default_rng(size).random((size, 3)), 8, mode="distance")
        graph = graph.maximum(graph.T) if kind == "undirected" else graph
        weights = torch.from_numpy(graph.toarray()).to(args.device)
        weights[weights == 0] = torch.inf
        peers = ["dijkstra", "floyd_warshall"][: 2 if size <= 2000 else 1]
        theirs = {peer: timed(partial(getattr(csgraph, peer), graph), args.repeats // 2) for peer in peers}
        for dtype in [torch.float32, torch.float64][: 2 if size == 2000 else 1]:
            ours = timed(partial(ops.floyd_warshall, weights.to(dtype)), args.repeats)
            case = f"floyd_warshall, {size:,} {kind}, {str(dtype).removeprefix('torch.')}"
            for peer, timing in theirs.items():
                same = np.allclose(ours.result.cpu(), timing.result, rtol=1e-5, atol=0)
                yield Row(case, ours, f"SciPy {peer}", timing, "equal" if same else "DIFFERENT")


def segmentation(args: argparse.Namespace) -> Iterator[Row]:
    """Every photograph at 0.4 MP, and those with the fewest and the most colours at 12 MP."""
    from sklearn.cluster import KMeans

    paths = _photographs(args.data) if args.data else [sample_photograph()]
    by_colours = sorted(paths, key=lambda path: _colours(_photograph(path, 0.4)))
    extremes = dict.fromkeys([by_colours[0], by_colours[-1]])
    for path, megapixels in [*product(paths, [0.4]), *product(extremes, [12])]:
        image = _photograph(path, megapixels)
        pixels = np.ascontiguousarray(image.flatten(1).T.numpy(), dtype=np.float32)
        repeats = args.repeats if megapixels < 1 else args.repeats // 2
        ours = timed(partial(segment, image.to(args.device), 8), repeats)
        means = KMeans(8, random_state=0)
        theirs = timed(partial(means.fit_predict, pixels), repeats)
        painted = torch.from_numpy(means.cluster_centers_[theirs.result].T / 255).view(image.shape)
        note = f"PSNR {metrics.psnr(image, ours.result.image):.1f} against {metrics.psnr(image, painted):.1f}"
        if megapixels > 1:
            note += ", " + peak_memory(partial(_segment_file, path, megapixels))
        yield Row(
            f"segment, {path.stem}, {megapixels} MP, {_colours(image):,} colours",
            ours,
            "KMeans",
            theirs,
            note,
        )


def _photographs(data: Path) -> list[Path]:
    folder = data / "photos" if (data / "photos").is_dir() else data
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"error: there is no PNG or JPEG file in {folder}")
    return paths


def _photograph(path: Path, megapixels: float) -> Tensor:
    image = read_image(path)[None, :3]
    factor = (megapixels * 1e6 / image[0, 0].numel()) ** 0.5
    if abs(factor - 1) > 0.05:
        image = torch.nn.functional.interpolate(image, scale_factor=factor, mode="bicubic", antialias=True)
    return image[0]


def _colours(image: Tensor) -> int:
    red, green, blue = image.int()
    return len((red << 16 | green << 8 | blue).unique())


def _segment_file(path: Path, megapixels: float) -> None:
    segment(_photograph(path, megapixels), 8)


def training(args: argparse.Namespace) -> Iterator[Row]:
    """Fits with no peer: the published rule, and a graph that the thesis calls intractable."""
    online = partial(_fit, args.device, 16, mode="online")
    yield Row("GeodesicSOM(16), online as published", timed(online, args.repeats))
    large = partial(_fit, args.device, (10, 10), vertices=10_010)  # a cell or two may come out empty
    ours = timed(large, 0)
    yield Row(f"GeodesicSOM((10, 10)), {ours.result:,} vertices", ours, note=peak_memory(large))


def _fit(device: str, shape: int | tuple[int, int], **settings: Any) -> int:
    x = torch.randn(200_000, 3, generator=torch.Generator().manual_seed(0))
    return len(GeodesicSOM(shape, **settings).to(device).fit(x).graph.vertices)


JOBS = {"paths": shortest_paths, "segment": segmentation, "train": training}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default: all")
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()!r}")

    device = torch.cuda.get_device_name(args.device) if "cuda" in args.device else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "scipy", "scikit-learn"))
    print(f"{device}, {torch.get_num_threads()} threads; {versions}\n")
    print("| case | seconds (first call) | peer | its seconds | ratio | note |\n" + "| --- " * 6 + "|")
    for name in args.jobs or JOBS:
        for row in JOBS[name](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()

"""Options and steps shared by `cluster FOLDER` and `cluster TABLE`."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..analysis.drawing import new_figure, pixels
from ..callbacks.run import Run
from ..clustering import GeodesicClustering, plot_clusters
from ..clustering.overlap import best_count
from ..data.randomness import Random
from .common import counted, warn


class Job(NamedTuple):
    source: Path
    output: Path | None
    clusters: int | None
    noise: bool
    model: Path | None
    pictures: bool
    device: torch.device
    seed: int
    logdir: Path | None
    force: bool

    def geodesic(self, x: Any, **settings: Any) -> GeodesicClustering:
        model = GeodesicClustering(self.clusters, self.seed, noise=self.noise, **settings)
        model.to(self.device).fit(x)
        if self.logdir:
            _log_result(model, x, self.logdir)
        return model

    def summary(self, labels: Tensor, noun: str) -> str:
        found, noise = len(labels[labels >= 0].unique()), int((labels < 0).sum())
        if self.clusters and found < self.clusters:
            warn(f"note: the {noun}s are too similar to form {self.clusters} clusters")
        text = f"{counted(len(labels), noun)} in {counted(found, 'cluster')}"
        return f"{text}, {noise:,} {'as noise' if self.noise else 'in none'}" if noise else text


def findings(model: GeodesicClustering) -> list[str]:
    """The other plausible counts, and what placed the borders; or that the data is one cluster."""
    counts = [f"{count} ({share:.0%})" for count, share in model.count_stability.items()][:5]
    lines = [f"plausible counts: {', '.join(counts)}"] if counts else []
    if model.count > 1:
        source = "Gaussians" if model.method == "gaussian" else "the graph of nearest rows"
        lines.append(f"borders: from {source}")
    elif model.n_clusters is None:
        best = best_count(model.leaves, model.mass, Random(model.seed, model.device))
        advice = f"; to divide it into segments anyway, -k {best} fits best" if best > 1 else ""
        lines.append(f"one cluster: the data shows no separate groups{advice}")
    return lines


def _log_result(model: GeodesicClustering, x: Any, logdir: Path) -> None:
    """A clustering has no epochs, so TensorBoard gets its settings, its count and its scatter plot."""
    run = Run(logdir)
    with run.writer:
        run.add_settings(model.settings())
        run.add_scalars("final", {"clusters": model.count}, 0)
        run.writer.add_image("clusters", scatter(model, x), 0)


def scatter(model: GeodesicClustering, x: Any) -> Tensor:
    figure = new_figure(8, 7)
    plot_clusters(model, x, ax=figure.subplots())
    return pixels(figure)

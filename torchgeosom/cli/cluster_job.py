"""Options and steps shared by `cluster FOLDER` and `cluster TABLE`."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..analysis.drawing import new_figure, pixels
from ..clustering import GeodesicClustering, plot_clusters
from .common import counted, training_callbacks, warn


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
        return model.to(self.device).fit(x, callbacks=training_callbacks(self.logdir))

    def summary(self, labels: Tensor, noun: str) -> str:
        found, noise = len(labels[labels >= 0].unique()), int((labels < 0).sum())
        if self.clusters and found < self.clusters:
            warn(f"note: the {noun}s are too similar to form {self.clusters} clusters")
        text = f"{counted(len(labels), noun)} in {counted(found, 'cluster')}"
        return f"{text}, {noise:,} as noise" if noise else text


def findings(model: GeodesicClustering) -> list[str]:
    """The other plausible counts, and what placed the borders."""
    counts = [f"{count} ({share:.0%})" for count, share in model.count_stability.items()][:5]
    borders = f"borders: from {'Gaussians' if model.method == 'gaussian' else 'the graph of nearest rows'}"
    return [f"plausible counts: {', '.join(counts)}", borders] if counts else [borders]


def scatter(model: GeodesicClustering, x: Any) -> Tensor:
    figure = new_figure(8, 7)
    plot_clusters(model, x, ax=figure.subplots())
    return pixels(figure)

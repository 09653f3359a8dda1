"""What clustering a folder and clustering a table share."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..analysis.drawing import new_figure, pixels
from ..clustering import GeodesicClustering, plot_clusters
from .common import counted, warn, watchers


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
        return model.to(self.device).fit(x, callbacks=watchers(self.logdir))

    def outcome(self, labels: Tensor, noun: str) -> str:
        found, strays = len(labels[labels >= 0].unique()), int((labels < 0).sum())
        if self.clusters and found < self.clusters:
            warn(f"note: the {noun}s are too alike for {self.clusters} clusters")
        return (
            f"{counted(len(labels), noun)} in {counted(found, 'cluster')}"
            + f", {strays:,} as noise" * bool(strays)
        )


def scatter(model: GeodesicClustering, x: Any) -> Tensor:
    figure = new_figure(8, 7)
    plot_clusters(model, x, ax=figure.subplots())
    return pixels(figure)

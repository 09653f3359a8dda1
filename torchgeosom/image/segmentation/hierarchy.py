"""Regions merged into a hierarchy, which can be cut at any count."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ... import checks
from ...ops.linkage import components, mutual_best
from ...ops.sums.cells import cell_sums
from ..bands import Scene
from ..results import PaletteImage
from .graph import RegionGraph, owners
from .painting import color_sums, mean_painted


class Round(NamedTuple):
    """One round of merging. A region is named by its lowest superpixel."""

    graph: RegionGraph  # before the round
    labels: Tensor  # (V,): the number that each of its regions has in the next round
    merges: Tensor  # (M, 2)
    heights: Tensor  # (M,): their costs, raised where needed to the height of the merges that they build on


def merge_rounds(graph: RegionGraph, cost_of: Callable[[RegionGraph], Tensor]) -> Iterator[Round]:
    """Merge all pairs of regions that are each other's cheapest neighbour, until each image is one region."""
    names = torch.arange(len(graph.regions), device=graph.edges.device)
    floors = torch.full_like(graph.regions[:, 0], -torch.inf)
    while len(graph.edges):
        cost = cost_of(graph)
        chosen = mutual_best(graph.edges, cost, len(names))
        kept, absorbed = (pairs := graph.edges[chosen]).unbind(1)
        floors[kept] = heights = cost[chosen].maximum(floors[pairs].amax(1))
        left = torch.ones_like(names).index_fill_(0, absorbed, 0)
        labels = left.cumsum(0).sub_(1)
        labels[absorbed] = labels[kept]
        yield Round(graph, labels, names[pairs], heights)
        (left,) = torch.where(left)
        names, floors, graph = names[left], floors[left], graph.contracted(labels, len(left))


@dataclass
class RegionHierarchy:
    """The nested regions of an image or a batch, as `region_hierarchy` gives them.

    Attributes:
        scene: The `image` as it was given, and its `valid` pixels.
        superpixels: `(B, H, W)` int32, numbered across the batch. They extend over masked pixels.
        merges: `(M, 2)`, image by image, the cheapest first. A region is named by its lowest superpixel.
        heights: `(M,)`: the costs of the merges. Without a count, `cut` makes those that cost under 0.
    """

    scene: Scene
    superpixels: Tensor
    merges: Tensor
    heights: Tensor
    sums: Tensor  # (V, 1 + channels): each superpixel's weight and weighted colour

    @staticmethod
    def of(batch: Scene, superpixels: Tensor, count: int, rounds: Iterator[Round]) -> "RegionHierarchy":
        found = [(one.merges, one.heights) for one in rounds]
        found.append((superpixels.new_empty(0, 2).long(), superpixels.new_empty(0).float()))
        merges, heights = map(torch.cat, zip(*found, strict=True))
        order = heights.argsort(stable=True)
        order = order[owners(superpixels, count)[merges[order, 0]].argsort(stable=True)]
        sums = color_sums(batch, superpixels, count)
        return RegionHierarchy(batch, superpixels, merges[order], heights[order], sums)

    @staticmethod
    @torch.inference_mode()
    def joined(scene: Scene, parts: list["RegionHierarchy"]) -> "RegionHierarchy":
        """Join the hierarchies of the consecutive parts of a batch. The parts are modified."""
        offset = 0
        for part in parts:
            part.superpixels += offset
            part.merges += offset
            offset += len(part.sums)
        fields = zip(*((one.superpixels, one.merges, one.heights, one.sums) for one in parts), strict=True)
        return RegionHierarchy(scene, *map(torch.cat, fields))

    @property
    def image(self) -> Tensor:
        return self.scene.image

    @property
    def most_segments(self) -> int:
        """The largest count that `cut` can give for every image of the batch."""
        return int(owners(self.superpixels, len(self.sums)).bincount().min())

    def cut(self, segments: int | None = None) -> PaletteImage:
        """`segments` connected regions in each image, or as many as are found, painted their mean colours.

        The regions are numbered in reading order. In a batch, an image with fewer regions than another has
        spare palette rows.
        """
        owner = owners(self.superpixels, len(self.sums))
        made = self.heights < 0
        if segments is not None:
            segments = checks.count("segments", segments)
            if (most := self.most_segments) < min(segments, self.scene.fewest_pixels):
                raise ValueError(
                    f"segments must be at most the hierarchy's {most} superpixels, got {segments}"
                )
            merged_in = owner[self.merges[:, 0]]
            rank = torch.arange(len(made), device=made.device)
            regions_left = torch.searchsorted(merged_in, merged_in, right=True) - rank  # after each merge
            made = regions_left >= segments
        region = components(self.merges[made], len(owner))[0]
        region -= region[self.superpixels[:, 0, 0].long()][owner]
        count, sets = segments or int(region.max()) + 1, len(self.superpixels)
        sums = cell_sums(self.sums, owner * count + region, sets * count)
        labels = region.int().index_select(0, self.superpixels.flatten()).view_as(self.image[..., 0, :, :])
        return mean_painted(self.scene, labels, sums.view(*self.image.shape[:-3], count, -1))

"""Regions merged into a hierarchy, which can be cut at any count."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ... import checks
from ...ops.cells import cell_sums
from ...ops.linkage import components, mutual_best
from ...ops.runtime import empty_large
from ..results import PaletteImage
from .graph import RegionGraph, owners
from .painting import color_sums, mean_painted


class Round(NamedTuple):
    """One round of merging. A region is named by its lowest superpixel."""

    graph: RegionGraph  # before the round
    labels: Tensor  # (V,): each of its regions' number in the next round
    merges: Tensor  # (M, 2)
    heights: Tensor  # (M,): their costs, raised to those of the merges under them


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
        image: As it was given.
        superpixels: `(B, H, W)` int32, numbered across the batch.
        merges: `(M, 2)`, image by image, the cheapest first. A region is named by its lowest superpixel.
        heights: `(M,)`: the costs of the merges. The count that is found is that of a cut at 0.
    """

    image: Tensor
    superpixels: Tensor
    merges: Tensor
    heights: Tensor
    sums: Tensor  # (V, 1 + channels): each superpixel's weight and weighted colour

    @staticmethod
    def of(images: Tensor, superpixels: Tensor, count: int, rounds: Iterator[Round]) -> "RegionHierarchy":
        found = [(one.merges, one.heights) for one in rounds]
        found.append((superpixels.new_empty(0, 2).long(), superpixels.new_empty(0).float()))
        merges, heights = map(torch.cat, zip(*found, strict=True))
        order = heights.argsort(stable=True)
        order = order[owners(superpixels, count)[merges[order, 0]].argsort(stable=True)]
        return RegionHierarchy(
            images, superpixels, merges[order], heights[order], color_sums(images, superpixels, count)
        )

    @staticmethod
    @torch.inference_mode()
    def joined(image: Tensor, parts: list["RegionHierarchy"]) -> "RegionHierarchy":
        """The hierarchy of `image`, from those of the chunks of its batch, which it uses up."""
        offset = 0
        for part in parts:
            part.superpixels += offset
            part.merges += offset
            offset += len(part.sums)
        fields = zip(
            *((part.superpixels, part.merges, part.heights, part.sums) for part in parts), strict=True
        )
        return RegionHierarchy(
            image, *(field[0] if len(parts) == 1 else torch.cat(field) for field in fields)
        )

    @property
    def most_segments(self) -> int:
        """The finest cut that every image of the batch has."""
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
            if (most := self.most_segments) < min(segments, self.superpixels[0].numel()):
                raise ValueError(
                    f"segments must be at most the hierarchy's {most} superpixels, got {segments}"
                )
            merged_in = owner[self.merges[:, 0]]
            later = torch.searchsorted(merged_in, merged_in, right=True) - torch.arange(
                len(made), device=made.device
            )
            made = later >= segments  # `later` is the number of regions that a merge leaves
        region = components(self.merges[made], len(owner))[0]
        region -= region[self.superpixels[:, 0, 0].long()][owner]
        count, sets = segments or int(region.max()) + 1, len(self.superpixels)
        sums = cell_sums(self.sums, owner * count + region, sets * count).view(
            *self.image.shape[:-3], count, -1
        )
        labels = empty_large(self.superpixels.numel(), torch.int32, region.device)
        torch.index_select(region.int(), 0, self.superpixels.flatten(), out=labels)
        return mean_painted(self.image, labels.view_as(self.image[..., 0, :, :]), sums)

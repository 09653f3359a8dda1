"""Plots on the lattice, with a cell for each unit. They take and return matplotlib axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from .. import checks
from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..lattice import Grid
from ..maps.codebook import Codebook
from ..ops.linkage import components
from ..ops.sums.cells import cell_means, segment_argmin
from ..ops.sync import CPU
from .drawing import as_array, centres, draw_borders, draw_cells, given_or_new, panels
from .legends import DISTINCT_COLORS, Names, show_classes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLANES = 100


def plot_units(
    som: Codebook,
    values: ArrayLike,
    *,
    title: str = "",
    label: str = "",
    cmap: str = "viridis",
    limits: tuple[float, float] | None = None,
    colorbar: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Colour each unit by its entry of `values`, `(K,)` or `(rows, columns)`. A unit with NaN is blank.

    `label` names the colour bar, and `limits` are its ends, which plots that are to be compared should share.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM((2, 2)).fit(torch.rand(50, 3))
        >>> plot_units(som, [0.2, 0.5, torch.nan, 1.4], label="median redshift").collections[0].get_clim()
        (0.2, 1.4)
    """
    values = per_unit(som, "values", values).astype(float)
    ax = given_or_new(ax)
    cells = draw_cells(ax, som.lattice, array=values, cmap=cmap, clim=limits)
    if np.isnan(values).any():
        draw_cells(ax, som.lattice, facecolors="none", edgecolors="0.85", zorder=0)
    ax.set_title(title, parse_math=False)
    if colorbar:
        low, high = cells.get_clim()
        extend = ["neither", "min", "max", "both"][(values < low).any() + 2 * (values > high).any()]
        ax.figure.colorbar(cells, ax=ax, shrink=0.7, extend=extend).set_label(label)
    return ax


def plot_u_matrix(som: Codebook, *, colorbar: bool = True, ax: "Axes | None" = None) -> "Axes":
    """The U-matrix. Clusters are light, and the borders between them dark.

    Example:
        >>> from torchgeosom import SOM
        >>> ax = plot_u_matrix(SOM((3, 3), topology="hex").fit(torch.rand(100, 3)))
    """
    return plot_units(som, som.u_matrix(), title="U-matrix", cmap="bone_r", colorbar=colorbar, ax=ax)


def plot_hits(
    som: Codebook, x: ArrayLike, sample_weight: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Each unit's hits from `x`, as both the area and the colour of a mark in its cell.

    Example:
        >>> from torchgeosom import SOM
        >>> x = torch.rand(100, 3)
        >>> ax = plot_hits(SOM((3, 3)).fit(x), x)
    """
    hits = som.hits(x, sample_weight).cpu().double()
    ax = given_or_new(ax)
    draw_cells(ax, som.lattice, facecolors="none", edgecolors="0.85", linewidths=0.5)
    marks = draw_cells(ax, som.lattice, (hits / hits.max()).nan_to_num().sqrt(), array=hits.numpy())
    marks.set(linewidth=0, clim=(0, None), cmap="viridis_r")
    ax.figure.colorbar(marks, ax=ax, shrink=0.7)
    ax.set_title("hits")
    return ax


def plot_components(
    som: Codebook,
    features: Sequence[int | str] | None = None,
    *,
    names: Sequence[str] | None = None,
    axes: "Sequence[Axes] | NDArray | None" = None,
) -> "list[Axes]":
    """A component plane for each of `features`, or for all, in the columns' own units.

    `names` has a name for every feature. By default they are those of the frame that the map was fitted on.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM((3, 3)).fit(torch.rand(100, 2))
        >>> [ax.get_title() for ax in plot_components(som, names=["height", "weight"])]
        ['height', 'weight']
    """
    som._require_fit(som.weight)
    names, units = feature_names(som, names), som.prototypes
    chosen = chosen_features(names, features, _MOST_PLANES)
    across = math.ceil(math.sqrt(len(chosen)))
    drawn = panels(axes, len(chosen), across, (3.2 * across, 2.6 * math.ceil(len(chosen) / across)))
    return [
        plot_units(som, units[:, at], title=names[at], ax=ax) for at, ax in zip(chosen, drawn, strict=True)
    ]


def plot_labels(
    som: Codebook,
    labels: ArrayLike | None = None,
    *,
    names: Names | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Colour the units by class: those of `label_units`, or one given for each, such as its region.

    In the legend, class c is called `names[c]`. With over 20 classes, colours are not enough to tell them
    apart, so c is also written on each area of the class, and the areas are outlined.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM(2).fit([[0.0], [1.0], [8.0], [9.0]], labels=["low", "low", "high", "high"])
        >>> [text.get_text() for text in plot_labels(som).get_legend().get_texts()]
        ['high', 'low']
    """
    if labels is None and not som.labels.numel():
        raise RuntimeError("the units have no labels: call label_units, or pass one for each unit")
    names = som.class_names if labels is None and names is None else names
    labels = per_unit(som, "labels", som.labels if labels is None else labels)
    count = len(np.unique(labels))
    ax = given_or_new(ax, (8 + min(count, 300) / 40, 7) if count > DISTINCT_COLORS else None)
    colors = show_classes(ax, labels, names, centres(som.lattice).numpy(), _room_for_numbers(som, labels))
    draw_cells(ax, som.lattice, facecolors=colors, edgecolors="white", linewidths=0.5)
    if count > DISTINCT_COLORS:
        draw_borders(ax, som.lattice, labels)
    return ax


def _room_for_numbers(som: Codebook, labels: NDArray) -> NDArray:
    """The width of each connected area of one class, as a share of the map's, at its most central unit."""
    at, links = centres(som.lattice), som.lattice.links(CPU)
    area, count = components(links[torch.from_numpy(np.equal(*labels[links.numpy().T]))], len(at))
    sizes, middles = area.bincount().double(), cell_means(at, area)
    central = segment_argmin((at - middles[area]).norm(dim=1), area, count)
    width = (at.amax(0) - at.amin(0)).max() + 1
    return at.new_zeros(len(at)).index_put_((central,), sizes.sqrt() / width).numpy()


def plot_thumbnails(som: Codebook, images: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a picture at each unit.

    Args:
        som: A fitted map.
        images: The pictures, `(K, C, H, W)` or `(K, H, W)`; or a shape, `(C, H, W)` or `(H, W)`, to
            draw each unit's weights in. If any float lies outside [0, 1], all are rescaled to that range.
        ax: Where to draw.

    Example:
        >>> from torchgeosom import SOM
        >>> digits = torch.rand(100, 8, 8)
        >>> ax = plot_thumbnails(SOM((3, 3)).fit(digits.flatten(1)), (8, 8))
    """
    som._require_fit(som.weight)
    lattice = som.lattice
    if np.ndim(images) == 1:
        if math.prod(images) != som.weight.shape[1]:
            raise ValueError(f"a unit's {som.weight.shape[1]} weights do not unfold to {tuple(images)}")
        images = som.prototypes.nan_to_num().unflatten(1, tuple(images))
    images = torch.as_tensor(images).detach().cpu()
    images = images[:, None] if images.ndim == 3 else images
    if images.ndim != 4 or len(images) != len(lattice) or images.shape[1] not in (1, 3, 4):
        raise ValueError(f"images must be ({len(lattice)}, 1 or 3 or 4, H, W), got {tuple(images.shape)}")
    low, high = (0, 255) if images.dtype == torch.uint8 else map(float, images.aminmax())
    if low >= 0 and high <= 1:
        low, high = 0, 1
    images = ((images.float() - low) / (high - low or 1)).permute(0, 2, 3, 1)

    # One picture of the whole map draws many times faster than one for each unit.
    zoom = -(-16 // max(images.shape[1:3]))
    images = images.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    height, width = images.shape[1:3]
    row_height = 1 if isinstance(lattice, Grid) and lattice.topology == "rect" else math.sqrt(3) / 2
    step, origin = 2 * math.ceil(0.53 * max(width, height / row_height)), centres(lattice).amin(0)
    corners = ((centres(lattice) - origin) * step).round().long()
    right, bottom = corners.amax(0).tolist()
    sheet = images.new_zeros(bottom + height, right + width, 4)
    for (left, top), image in zip(corners.tolist(), images, strict=True):
        tile = sheet[top : top + height, left : left + width].fill_(1)
        tile[..., : max(3, image.shape[2])] = image
    ax = given_or_new(ax)
    left, top = (origin - origin.new_tensor([width, height]) / (2 * step)).tolist()
    extent = left, left + sheet.shape[1] / step, top + sheet.shape[0] / step, top
    ax.imshow(sheet.numpy(), extent=extent, zorder=2)
    draw_cells(ax, lattice, facecolors="none", edgecolors="none")
    return ax


def feature_names(som: Codebook, names: Sequence[str] | None) -> list[str]:
    """The given names. By default, those of the frame that the map was fitted on, or else numbers."""
    count = som.weight.shape[1]
    if names is None:
        if som.encoder is not None and som.encoder.names:
            return som.encoder.features
        return [f"feature {index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"names must have one for each of the {count} columns, got {len(names)}")
    return list(names)


def chosen_features(names: list[str], features: Sequence[int | str] | None, most: int) -> list[int]:
    """The indices of the `features`, which are given by name or index. By default, all are chosen."""
    places: dict[int | str, int] = {name: index for index, name in enumerate(names)}
    wanted = range(len(names)) if features is None else np.asarray(features).tolist()
    checks.count("the number of features (choose some with `features`)", len(wanted), maximum=most)
    return [checks.count("a feature", places.get(one, one), 0, len(names) - 1) for one in wanted]


def per_unit(som: Codebook, name: str, values: ArrayLike) -> NDArray:
    array, count = as_array(name, values), len(som.lattice)
    if array.shape not in [(count,), (count, 1), som.lattice.shape]:
        raise ValueError(f"{name} must have one entry per unit, ({count},), got {array.shape}")
    return array.ravel()

"""One self-contained HTML page on a clustering of a table."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import plot_u_matrix, plot_units
from ..analysis.drawing import centres, class_colors, draw_cells, new_figure
from ..analysis.profiles import Trait, traits
from ..data.lazy import NDArray
from ..maps import SOM
from ..ops import cell_sums
from ..tables import frames
from .model import GeodesicClustering

_SAMPLE_ROWS = 20_000  # on which the map, the typical values and the anomaly threshold are found
_COLUMNS = 12  # that are shown: those which differ most between clusters
_STRANGEST = 10
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 66em; margin: 2em auto; padding: 1em }
h2 { margin-top: 1.8em } img { max-width: 100% } div { overflow-x: auto } p { color: #4a525c }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .9em .3em 0; border-bottom: 1px solid #dde1e6; text-align: left; vertical-align: top }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
"""


def html_report(
    model: GeodesicClustering,
    table: Any,
    labels: Tensor,
    title: str,
    notes: Sequence[str],
    row_name: Callable[[int], str],
) -> str:
    """The page for an Arrow `table` and its rows' `labels`. `notes` say how the table was read."""
    drawn = np.random.default_rng(0).choice(len(table), min(len(table), _SAMPLE_ROWS), replace=False)
    firsts = np.unique(labels.numpy(), return_index=True)[1]  # so that even a tiny cluster is in the sample
    rows = np.union1d(drawn, firsts)
    sample, sample_labels = table.take(rows), labels[rows]
    found = dict(traits(frames.frame_columns(sample), sample_labels.numpy()))
    shown = sorted(found, key=lambda name: -sum(abs(trait.effect) for trait in found[name]))[:_COLUMNS]
    som, bmus = _map(model.transform(sample).cpu())
    clusters, sizes = labels.unique(return_counts=True)
    sections = {
        "The map": _paragraph(
            "Similar rows lie near each other. Dark ridges on the right are gaps in the data."
        )
        + _map_picture(som, bmus, sample_labels, clusters),
        "The clusters": _paragraph("The values are medians, or the commonest category.")
        + _clusters(clusters.tolist(), sizes.tolist(), found, shown),
        "Component planes": _paragraph("Each column's mean over the map, in its own units.")
        + _planes(som, bmus, sample, shown, found),
        "The strangest rows": _strangest(model, som, table, sample, labels, shown, row_name),
        "How the file was read": "<ul>" + "".join(f"<li>{escape(note)}</li>" for note in notes) + "</ul>",
    }
    heading = escape(f"{title}: {len(table):,} rows in {int((clusters >= 0).sum())} clusters")
    body = "\n".join(f"<h2>{name}</h2>\n{content}" for name, content in sections.items())
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{heading}</title>\n'
        f"<style>{_STYLE}</style>\n<h1>{heading}</h1>\n{body}\n</html>\n"
    )


def _map(points: Tensor) -> tuple[SOM, Tensor]:
    side = min(20, max(2, round(math.sqrt(len(points) / 6))))
    with torch.device("cpu"):
        som = SOM((2 * (side // 2), side), topology="hex", sigma=(max(side / 4, 0.6), 0.6))
    return som, som.fit_predict(points)


def _map_picture(som: SOM, bmus: Tensor, labels: Tensor, clusters: Tensor) -> str:
    votes = cell_sums((labels[:, None] == clusters).double(), bmus, len(som.weight))
    figure = new_figure(10.5, 4.4)
    left, right = figure.subplots(1, 2)
    colors = _colors(clusters.tolist())[som.lattice.smooth(votes, 0.3).argmax(1).numpy()]
    colors[votes.sum(1).numpy() == 0] = 1  # white for a unit without rows
    draw_cells(left, som.lattice, facecolors=colors, edgecolors="white", linewidths=0.5)
    if len(clusters) <= 40:
        spots = centres(som.lattice)[som.lattice.smooth(votes, 1.0).where(votes > 0, 0).argmax(0)]
        for cluster, (across, down) in zip(clusters.tolist(), spots.tolist(), strict=True):
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0}
            left.text(across, down, _name(cluster), ha="center", va="center", bbox=box)
    left.set_title("clusters")
    plot_u_matrix(som, ax=right)
    return _image(figure, "The clusters on a map, beside its U-matrix")


def _clusters(clusters: list[int], sizes: list[int], found: dict[str, list[Trait]], shown: list[str]) -> str:
    lines = []
    for index, (cluster, size, color) in enumerate(zip(clusters, sizes, _colors(clusters), strict=True)):
        ranked = sorted(found, key=lambda name: -abs(found[name][index].effect))[:3]
        apart = [_phrase(name, found[name][index]) for name in ranked if abs(found[name][index].effect) > 0.4]
        swatch = f'<i style="background: rgb({", ".join(str(round(255 * part)) for part in color[:3])})"></i>'
        cells = [
            f"{size:,}",
            f"{size / sum(sizes):.1%}",
            "; ".join(apart),
            *(found[name][index].typical for name in shown),
        ]
        lines.append([swatch + _name(cluster), *map(_cell, cells)])
    return _table(["cluster", "rows", "share", "what sets it apart", *shown], lines)


def _planes(som: SOM, bmus: Tensor, sample: Any, shown: list[str], found: dict[str, list[Trait]]) -> str:
    across, columns = min(4, max(1, len(shown))), frames.frame_columns(sample)
    figure = new_figure(2.65 * across, 2.15 * max(1, math.ceil(len(shown) / across)))
    for place, name in enumerate(shown, 1):
        if frames.is_numeric(columns[name]):
            values, title = torch.tensor(frames.numbers(columns[name]), device="cpu").double(), name
            values = values.clamp(*values.nanquantile(values.new_tensor([0.01, 0.99])))
        else:
            names, indices = frames.categories(columns[name])
            category = str(max(found[name], key=lambda trait: trait.effect).typical)
            values = torch.tensor(indices == names.index(category), device="cpu").double()
            title = f"{name} = {category}"
        terms = torch.stack([values.nan_to_num(), (~values.isnan()).double()], 1)
        total, count = som.lattice.smooth(cell_sums(terms, bmus, len(som.weight)), 0.5).unbind(1)
        ax = figure.add_subplot(math.ceil(len(shown) / across), across, place)
        plot_units(som, total / count, title=title.encode(errors="replace").decode()[:24], ax=ax)
    return _image(figure, "Component planes")


def _strangest(
    model: GeodesicClustering,
    som: SOM,
    table: Any,
    sample: Any,
    labels: Tensor,
    shown: list[str],
    row_name: Callable[[int], str],
) -> str:
    suspects = _suspects(model, table, som)
    scores, order = model.anomaly_score(table.take(suspects)).cpu().topk(min(_STRANGEST, len(suspects)))
    rows, scores = suspects[order.numpy()].tolist(), scores / (model.anomaly_threshold(sample) or 1)
    columns = frames.frame_columns(table.take(rows))
    values = [
        frames.numbers(column) if frames.is_numeric(column) else np.take(*frames.categories(column))
        for column in map(columns.get, shown)
    ]
    lines = [
        list(map(_cell, [row_name(row), f"{score:.1f}", _name(int(labels[row])), *cells]))
        for row, score, *cells in zip(rows, scores.tolist(), *values, strict=True)
    ]
    text = "The score is a row's distance from its nearest rows, over the level that 1% of rows exceed."
    return _paragraph(text) + _table(["where", "score", "cluster", *shown], lines)


def _suspects(model: GeodesicClustering, table: Any, som: SOM) -> NDArray:
    """The rows farthest from the map, which is many times quicker to search than the leaves."""
    parts = (table.slice(start, 1 << 19) for start in range(0, len(table), 1 << 19))
    distances = torch.cat([som.anomaly_score(model.transform(part).cpu()) for part in parts])
    return distances.topk(min(_SAMPLE_ROWS, len(table))).indices.numpy()


def _phrase(name: str, trait: Trait) -> str:
    if isinstance(trait.typical, str):
        return f"{name} is {trait.typical}"
    return f"{'high' if trait.effect > 0 else 'low'} {name}"


def _name(cluster: int) -> str:
    return str(cluster) if cluster >= 0 else "noise"


def _colors(clusters: list[int]) -> Any:
    return np.vstack([class_colors(max(clusters) + 1), [0.75, 0.75, 0.75, 1]])[clusters]


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        value = float(value)
        return "" if math.isnan(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return escape(str(value)[:200])


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """`header` is text, and the cells are HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in line) + "</tr>" for line in lines)
    return f"<div><table><tr>{head}</tr>\n{body}</table></div>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _image(figure: Any, description: str) -> str:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of glyphs that the font lacks
        figure.savefig(file := io.BytesIO(), format="png")
    return (
        f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )

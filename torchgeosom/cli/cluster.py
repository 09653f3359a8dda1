"""`torchgeosom cluster`: its options, and the choice between a folder and a table."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..choices import Scaling
from .options import Device, Force, Logdir, Seed

_folder_option = partial(typer.Option, rich_help_panel="For a folder")
_table_option = partial(typer.Option, rich_help_panel="For a table")


def cluster(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER|TABLE", help="Image folder, or CSV, workbook, Parquet, JSON Lines or .npy."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Output folder or table file.", show_default="./NAME-clusters"),
    ] = None,
    clusters: Annotated[
        int | None, typer.Option("--clusters", "-k", min=1, help="Number of clusters.", show_default="auto")
    ] = None,
    noise: Annotated[bool, typer.Option("--noise", help="Label outliers -1 (geodesic method).")] = False,
    model: Annotated[Path | None, typer.Option(help="Apply this saved model; do not train.")] = None,
    pictures: Annotated[bool, typer.Option(help="Write plots, contact sheets and the report.")] = True,
    method: Annotated[
        Literal["ovmmsom", "geodesic"] | None,
        _folder_option(help="Clustering method; ovmmsom finds a few broad groups.", show_default="geodesic"),
    ] = None,
    encoder: Annotated[
        str | None,
        _folder_option(
            help="Describe images by this timm model, such as resnet50.", show_default="Color Layout"
        ),
    ] = None,
    shape: Annotated[str | None, _folder_option(help="ovmmsom: ROWSxCOLUMNS.", show_default="auto")] = None,
    blend: Annotated[
        str | None,
        _folder_option(help="ovmmsom: 0 (vector median) to 1 (marginal), or 'auto'.", show_default="0.35"),
    ] = None,
    columns: Annotated[
        str | None, _table_option(help="Comma-separated columns to use.", show_default="numbers, categories")
    ] = None,
    ignore: Annotated[str | None, _table_option(help="Comma-separated columns not to use.")] = None,
    show: Annotated[
        list[str] | None,
        _table_option(
            metavar="COLUMN",
            help="Text or image paths that stand for a row in the report.",
            show_default="text",
        ),
    ] = None,
    scale: Annotated[Scaling | None, _table_option(help="Column scaling.", show_default="auto")] = None,
    missing: Annotated[
        bool, _table_option("--missing", help="Impute empty cells for clustering; they stay empty on output.")
    ] = False,
    decimal: Annotated[Literal[".", ","] | None, _table_option(help="Decimal mark, if ambiguous.")] = None,
    header: Annotated[int | None, _table_option(help="Header's line number, or 0 for no header.")] = None,
    sheet: Annotated[
        str | None, _table_option(help="Workbook's sheet, by name.", show_default="the one Excel shows")
    ] = None,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Cluster a folder's images or a table's rows. Exits with 3 if some images were unreadable."""
    from .cluster_folder import cluster_folder
    from .cluster_job import Job
    from .cluster_table import cluster_table
    from .common import choose_device, plain_errors, quiet_decoders

    map_options = {"shape": shape, "blend": blend}
    table_options = {"columns": columns, "ignore": ignore, "scale": scale, "missing": missing}
    with plain_errors(), quiet_decoders():
        if not source.exists():
            raise ValueError(f"{source} does not exist")
        if model:
            fit_options = {"clusters": clusters, "noise": noise, "logdir": logdir, "method": method}
            unused = fit_options | map_options | table_options | {"missing": False}
            _refuse("with --model, which trains nothing", **unused)
        job = Job(
            source, output, clusters, noise, model, pictures, choose_device(device), seed, logdir, force
        )
        if not source.is_dir():
            _refuse("with --no-pictures, which writes no report", show=show and not pictures)
            _refuse("to a table", method=method == "ovmmsom", encoder=encoder, **map_options)
            cluster_table(job, columns, ignore, show or [], scale or "auto", missing, decimal, header, sheet)
            return
        _refuse("to a folder", **table_options, decimal=decimal, header=header is not None, sheet=sheet)
        _refuse("to a folder, whose report shows its images", show=show)
        geodesic = method == "geodesic" if method else not (shape or blend)
        if geodesic:
            _refuse("to the geodesic method", **map_options)
        else:
            _refuse("to the ovmmsom method", noise=noise, encoder=encoder)
        status = cluster_folder(job, geodesic, shape, blend, encoder)
    raise typer.Exit(status)


def _refuse(where: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise ValueError(f"--{name} does not apply {where}")

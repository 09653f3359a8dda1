"""`torchgeosom cluster`: its options, and the choice between a folder and a table."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..choices import Scaling
from .options import Device, Force, Logdir, Seed


def _folder_option(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="For a folder")


def _table_option(*names: str, text: str, default: str | bool = False) -> Any:
    return typer.Option(*names, help=text, show_default=default, rich_help_panel="For a table")


def cluster(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER|TABLE", help="A folder of images, or a CSV, TSV, Parquet or .npy file."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A folder for the results, or a table's file.",
            show_default="NAME-clusters, here",
        ),
    ] = None,
    clusters: Annotated[
        int | None, typer.Option("--clusters", "-k", min=1, help="How many.", show_default="found")
    ] = None,
    noise: Annotated[
        bool, typer.Option("--noise", help="Give -1 to what lies in no geodesic cluster.")
    ] = False,
    model: Annotated[Path | None, typer.Option(help="Label with this saved model, and train none.")] = None,
    pictures: Annotated[bool, typer.Option(help="Draw the plots and the contact sheets.")] = True,
    method: Annotated[
        Literal["ovmmsom", "geodesic"] | None,
        _folder_option("Geodesic tells many more kinds apart.", "ovmmsom"),
    ] = None,
    shape: Annotated[str | None, _folder_option("The map's ROWSxCOLUMNS.", "by the number of images")] = None,
    blend: Annotated[
        str | None, _folder_option("From 0, VMSOM, to 1, MMSOM; or 'auto', to choose by CDbw.", "0.35")
    ] = None,
    columns: Annotated[
        str | None, _table_option(text="The columns to use, parted by commas.", default="the measurements")
    ] = None,
    ignore: Annotated[str | None, _table_option(text="Columns to carry along unused.")] = None,
    scale: Annotated[
        Scaling | None, _table_option(text="Whether to standardize the columns.", default="auto")
    ] = None,
    missing: Annotated[
        bool, _table_option("--missing", text="Impute empty cells, for the clustering alone.")
    ] = False,
    decimal: Annotated[
        Literal[".", ","] | None, _table_option(text="The decimal mark, if it is in doubt.")
    ] = None,
    header: Annotated[
        int | None, _table_option(text="The header's line, or 0 for none, if it is in doubt.")
    ] = None,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Group a folder's images, or a table's rows. Exits with 3 if some images were unreadable."""
    from .cluster_folder import cluster_folder
    from .cluster_job import Job
    from .cluster_table import cluster_table
    from .common import choose_device, plain_errors, quiet_pillow

    of_map = {"shape": shape, "blend": blend}
    of_columns = {"columns": columns, "ignore": ignore, "scale": scale, "missing": missing}
    with plain_errors(), quiet_pillow():
        if not source.exists():
            raise ValueError(f"there is no {source}")
        if model:
            of_training = {"clusters": clusters, "noise": noise, "logdir": logdir, "method": method}
            _refuse("with --model, which trains nothing", **of_training, **of_map, **of_columns)
        job = Job(
            source, output, clusters, noise, model, pictures, choose_device(device), seed, logdir, force
        )
        if not source.is_dir():
            _refuse("to a table", method=method == "ovmmsom", **of_map)
            cluster_table(job, columns, ignore, scale or "auto", missing, decimal, header)
            return
        _refuse("to a folder", **of_columns, decimal=decimal, header=header is not None)
        if method == "geodesic":
            _refuse("to the geodesic method", **of_map)
        else:
            _refuse("without --method geodesic", noise=noise)
        status = cluster_folder(job, method == "geodesic", shape, blend)
    raise typer.Exit(status)


def _refuse(where: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise ValueError(f"--{name} does not apply {where}")

"""`torchgeosom segment`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..choices import Cost, Mode, SegmentBy
from ..files import all_or_none
from .options import Device, Force, Logdir, Seed

if TYPE_CHECKING:
    from ..image.bands import Scene
    from ..image.io.geotiff import Georeference
    from ..image.io.reading import Dpi


def segment(
    image: Annotated[
        Path | None,
        typer.Argument(help="Input image, or a TIFF of any bands.", show_default="a built-in sample"),
    ] = None,
    segments: Annotated[
        int | None,
        typer.Option("--segments", "-k", help="Number of segments.", show_default="8 colours; regions found"),
    ] = None,
    by: Annotated[SegmentBy, typer.Option(help="Group colours, or find connected regions.")] = "color",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Output image.", show_default="./NAME-segments.png")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Also save the label map: .png, .tif or .npy.")] = None,
    outlines: Annotated[Path | None, typer.Option(help="Also save the image with the borders drawn.")] = None,
    bands: Annotated[
        bool, typer.Option("--bands", help="Take the channels as measurements, with no colour or alpha.")
    ] = False,
    mode: Annotated[
        Mode | None, typer.Option(help="Update rule; online is the paper's.", show_default="batch")
    ] = None,
    cost: Annotated[
        Cost | None,
        typer.Option(help="Path cost: low density, or change in density (rattray).", show_default="density"),
    ] = None,
    beta: Annotated[
        float | None,
        typer.Option(help="How strongly paths avoid low-density colours.", show_default="2/3; 1 if online"),
    ] = None,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Segment an image by colour or into regions, and fill each segment with its mean colour."""
    import torch

    from .. import image as images
    from .. import metrics
    from ..callbacks import TensorBoardLogger
    from ..image.color import visible
    from ..image.io.writing import check_target
    from .common import (
        choose_device,
        counted,
        plain_errors,
        quiet_decoders,
        training_callbacks,
        with_cpu_fallback,
    )

    with plain_errors():
        source = image or images.sample_photograph()
        output = output or Path(f"{source.stem}-segments.png")
        check_target(output, overwrite=force)
        if labels:
            check_target(labels, overwrite=force, labels=True)
        if outlines:
            check_target(outlines, overwrite=force)
        targets = [os.path.realpath(path) for path in (output, labels, outlines) if path]
        if len(set(targets)) < len(targets):
            raise ValueError(f"two results cannot both be written to {max(targets, key=targets.count)}")
        with quiet_decoders():
            (original, mask, bands), georeference, dpi = _read(source, bands)

        callbacks = training_callbacks(logdir)
        given = {"mode": mode, "cost": cost, "beta": beta}
        settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}

        def segment_on(device: torch.device) -> images.PaletteImage:
            found = images.segment(
                original.to(device),
                segments,
                seed,
                by=by,
                mask=mask,
                bands=bands,
                callbacks=callbacks,
                **settings,
            )
            return images.PaletteImage(*(field.cpu() for field in found))

        result = with_cpu_fallback(segment_on, choose_device(device), source)
        painted = result.image
        if bands:
            original, painted = (images.false_color(one, mask, like=original) for one in (original, painted))
        with all_or_none():
            images.write_image(painted, output, overwrite=force, deep=True, dpi=dpi)
            if labels:
                images.write_labels(result.indices, labels, overwrite=force, georeference=georeference)
            if outlines:
                images.write_image(
                    images.outline(original, result.indices), outlines, overwrite=force, dpi=dpi
                )

    found = counted(int((result.indices + 1).flatten().bincount()[1:].count_nonzero()), "segment")
    if bands:
        typer.echo(f"{output}: {found} of {counted(len(result.image), 'band')}, in false colour")
    else:
        before, after = (
            visible(one) if mask is None else visible(one)[:, mask] for one in (original, painted)
        )
        typer.echo(f"{output}: {found}, PSNR {metrics.psnr(before, after):.2f} dB")
    if isinstance(logger := callbacks[-1], TensorBoardLogger):
        typer.echo(f"to see the run: tensorboard --logdir {logger.folder}")


def _read(path: Path, bands: bool) -> tuple["Scene", "Georeference", "Dpi | None"]:
    """Read a file as it is displayed, unless it is a GeoTIFF, or a TIFF that is no picture."""
    import torch

    from ..image import ImageError, read_bands, read_frames
    from ..image.bands import as_scene
    from ..image.io.geotiff import is_geotiff
    from ..image.io.reading import TIFF_SIGNATURES, opened

    with opened(path) as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    if not (is_tiff and (bands or is_geotiff(path))):
        try:
            frames = read_frames(path, deep=True, still=True)
            return as_scene(frames.images[0], bands=bands), (), frames.dpi
        except ImageError:
            if not is_tiff:
                raise
    values, mask, georeference = read_bands(path, alpha=not bands)
    is_rgb = len(values) == 3 and values.dtype == torch.uint8
    return as_scene(values, mask, bands or not is_rgb), georeference, None

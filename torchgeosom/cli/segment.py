"""`torchgeosom segment`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ..choices import Cost, Mode, SegmentBy
from ..files import all_or_none
from .options import Device, Force, Logdir, Seed


def segment(
    image: Annotated[
        Path | None, typer.Argument(help="Input image.", show_default="a built-in sample")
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
    """Segment a photograph by colour or into regions, and fill each segment with its mean colour."""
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
            frames = images.read_frames(source, deep=True, still=True)
        original = frames.images[0]

        callbacks = training_callbacks(logdir)
        given = {"mode": mode, "cost": cost, "beta": beta}
        settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}

        def segment_on(device: torch.device) -> images.PaletteImage:
            found = images.segment(
                original.to(device), segments, seed, by=by, callbacks=callbacks, **settings
            )
            return images.PaletteImage(*(field.cpu() for field in found))

        result = with_cpu_fallback(segment_on, choose_device(device), source)
        with all_or_none():
            images.write_image(result.image, output, overwrite=force, deep=True, dpi=frames.dpi)
            if labels:
                images.write_labels(result.indices, labels, overwrite=force)
            if outlines:
                images.write_image(
                    images.outline(original, result.indices), outlines, overwrite=force, dpi=frames.dpi
                )

    found = int(result.indices.flatten().bincount().count_nonzero())
    psnr = metrics.psnr(visible(original), visible(result.image))
    typer.echo(f"{output}: {counted(found, 'segment')}, PSNR {psnr:.2f} dB")
    if isinstance(logger := callbacks[-1], TensorBoardLogger):
        typer.echo(f"to see the run: tensorboard --logdir {logger.folder}")

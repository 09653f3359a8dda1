"""`torchgeosom quantize`. Options that pngquant also has use pngquant's names."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from ..choices import Method, SpaceName
from .options import Device, Force, Logdir, Seed


class QuantizeCommand(TyperCommand):
    """Lets `--floyd` stand without a number, as pngquant's does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = [
            f"{arg}=1" if arg in ("--floyd", "--dither") and not re.fullmatch(r"-?[\d.]+", following) else arg
            for arg, following in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, args)


def quantize(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Files, folders, or - for stdin.")
    ],
    colors: Annotated[int, typer.Option("--colors", "-k", min=1, max=256, help="Maximum colours.")] = 256,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="File, folder, or - for stdout.", show_default="beside input"),
    ] = None,
    ext: Annotated[
        str | None,
        typer.Option(help="Suffix for output file names.", show_default="-or8.png, or -fs8.png if dithered"),
    ] = None,
    kind: Annotated[
        Literal["png", "gif"] | None,
        typer.Option("--format", help="Format, if no file name sets it.", show_default="png; gif for a GIF"),
    ] = None,
    floyd: Annotated[
        float,
        typer.Option("--floyd", "--dither", min=0, max=1, help="Dithering strength; 1 if no number follows."),
    ] = 0,
    ordered: Annotated[
        bool, typer.Option("--ordered", help="Dither with blue noise, not Floyd-Steinberg.")
    ] = False,
    nofs: Annotated[bool, typer.Option("--nofs", help="Do not dither (the default).")] = False,
    psnr: Annotated[
        float | None, typer.Option(min=0, help="Use the fewest colours that reach this PSNR, in dB.")
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="Keep this colour, such as ff0000. Repeat for more.")
    ] = None,
    palette_file: Annotated[
        Path | None, typer.Option("--map", help="Use the palette of this image, .hex, .json or .gpl.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Choose one palette for all the inputs.")] = False,
    export: Annotated[Path | None, typer.Option(help="Also save the palette: .hex, .json or .gpl.")] = None,
    method: Annotated[Method, typer.Option(help="Type of map that learns the palette.")] = "batch",
    space: Annotated[SpaceName, typer.Option(help="Colour space; rgb maximizes PSNR.")] = "oklab",
    skip_if_larger: Annotated[
        bool, typer.Option("--skip-if-larger", help="Skip outputs that are larger than their input.")
    ] = False,
    strip: Annotated[
        bool, typer.Option("--strip", help="No effect: text and EXIF are never copied.")
    ] = False,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Quantize images to indexed PNG or GIF. Exits with 3 if some of them failed, and 1 if all did."""
    from ..image.io.palettes import as_rgba, check_palette_target, read_palette, write_palette
    from .common import SOME_FAILED, choose_device, counted, plain_errors, quiet_decoders, warn
    from .quantize_plan import plan
    from .quantize_work import Work

    with plain_errors(), quiet_decoders():
        dither = 0 if nofs else floyd or float(ordered)
        jobs, failures = plan(sources, output, ext, kind, dither, force)
        if palette_file and (pin or psnr is not None or shared):
            raise ValueError("--map gives the whole palette, so --pin, --psnr and --shared cannot apply")
        if export:
            check_palette_target(export, overwrite=force)
            if len(jobs) > 1 and not (shared or palette_file):
                raise ValueError("--export saves one palette: give one image, or --shared")
        settings = {"colors": colors, "pinned": as_rgba("--pin", pin or [], most=colors), "psnr": psnr}
        if palette_file:
            settings = {"palette": as_rgba("--map", read_palette(palette_file), most=256)}
        settings |= {"method": method, "seed": seed}
        work = Work(settings, space, dither, ordered, choose_device(device), logdir)
        if shared and jobs:
            work = work.with_shared_palette(jobs)

        for failure in failures:
            warn(f"error: {failure}")
        palettes = list(work.run(jobs, skip_if_larger, force))
        if export and palettes:
            write_palette(palettes[-1], export, overwrite=force)

    total = len(jobs) + len(failures)
    failed = total - len(palettes)
    if total > 1:
        summary = f"{counted(len(palettes), 'file')} done"
        typer.echo(f"{summary}, {failed:,} failed" if failed else summary)
    if failed:
        raise typer.Exit(SOME_FAILED if palettes else 1)

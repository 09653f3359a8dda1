"""`torchgeosom quantize`. Where pngquant has an option for the same thing, it is spelt the same."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..choices import Method, SpaceName
from .options import Device, Force, Logdir, Seed


def quantize(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Files, folders, or - for the standard input.")
    ],
    colors: Annotated[int, typer.Option("--colors", "-k", min=1, max=256, help="The most colours.")] = 256,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A file, a folder, or - for a pipe.", show_default="beside each input"
        ),
    ] = None,
    ext: Annotated[
        str | None,
        typer.Option(help="What replaces an input's suffix.", show_default="-or8.png; dithered, -fs8.png"),
    ] = None,
    kind: Annotated[
        Literal["png", "gif"] | None,
        typer.Option("--format", help="Where no name says.", show_default="gif for a GIF, else png"),
    ] = None,
    floyd: Annotated[
        float, typer.Option("--floyd", "--dither", min=0, max=1, help="The dithering's strength.")
    ] = 0,
    nofs: Annotated[bool, typer.Option("--nofs", help="Do not dither, which is the default.")] = False,
    psnr: Annotated[
        float | None, typer.Option(min=0, help="Use the fewest colours that reach these dB.")
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="Keep this colour, such as ff0000. Repeat for more.")
    ] = None,
    given: Annotated[
        Path | None, typer.Option("--map", help="Use the palette of this image, .hex, .json or .gpl.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Choose one palette for all the inputs.")] = False,
    export: Annotated[Path | None, typer.Option(help="Save the palette too: .hex, .json or .gpl.")] = None,
    method: Annotated[Method, typer.Option(help="The map that chooses the palette.")] = "batch",
    space: Annotated[
        SpaceName, typer.Option(help="Where colours are compared; rgb is best for PSNR.")
    ] = "lab",
    skip_if_larger: Annotated[
        bool, typer.Option("--skip-if-larger", help="Write no file that is larger than its input.")
    ] = False,
    strip: Annotated[bool, typer.Option("--strip", help="Accepted: metadata is never copied.")] = False,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Write images as indexed PNG or GIF. Exits with 3 if some of them failed, and 1 if all did."""
    from ..image.io.palettes import as_rgba, check_palette_target, read_palette, write_palette
    from .common import SOME_FAILED, choose_device, counted, plain_errors, quiet_pillow, warn
    from .quantize_plan import plan
    from .quantize_work import Work

    with plain_errors(), quiet_pillow():
        dither = 0 if nofs else floyd
        jobs, failures = plan(sources, output, ext, kind, dither, force)
        if given and (pin or psnr is not None or shared):
            raise ValueError("--map gives the whole palette, so --pin, --psnr and --shared cannot apply")
        if export:
            check_palette_target(export, overwrite=force)
            if len(jobs) > 1 and not (shared or given):
                raise ValueError("--export saves one palette: give one image, or --shared")
        choice = {"colors": colors, "pinned": as_rgba("--pin", pin or [], most=colors), "psnr": psnr}
        choice = {"palette": as_rgba("--map", read_palette(given), most=256)} if given else choice
        work = Work(choice | {"method": method, "seed": seed}, space, dither, choose_device(device), logdir)
        work = work.sharing(jobs) if shared and jobs else work

        for failure in failures:
            warn(f"error: {failure}")
        palettes = list(work.run(jobs, skip_if_larger, force))
        if export and palettes:
            write_palette(palettes[-1], export, overwrite=force)

    total = len(jobs) + len(failures)
    failed = total - len(palettes)
    if total > 1:
        typer.echo(f"{counted(total - failed, 'file')} done" + f", {failed:,} failed" * bool(failed))
    raise typer.Exit(0 if not failed else 1 if failed == total else SOME_FAILED)

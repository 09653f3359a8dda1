"""Palette images as files: indexed PNG and GIF, still or animated."""

import io
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...files import Pathname, atomic
from ..results import PaletteImage
from .palettes import as_rgba
from .reading import DEFAULT_DELAY, Frames, ImageError

FORMATS = {".png": "PNG", ".apng": "PNG", ".gif": "GIF"}


def indexed_format(path: Pathname) -> str:
    if (kind := FORMATS.get(Path(path).suffix.lower())) is None:
        raise ImageError(f"cannot write {path}: end the name in .png or .gif")
    return kind


def write_indexed(result: PaletteImage, path: Pathname, *, overwrite: bool = False) -> None:
    """Write what `quantize` gave as `.png` or `.gif`. A batch with one palette becomes an animation.

    Example:
        >>> import tempfile
        >>> from torchgeosom import quantize
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_indexed(quantize(torch.rand(3, 20, 30), 4), f"{folder}/four-colours.png")
    """
    palettes = result.palette.reshape(-1, *result.palette.shape[-2:])
    if not torch.equal(palettes, palettes[:1].expand_as(palettes)):
        raise ValueError("the frames of a file need one palette: quantize them with shared=True")
    content = encode_indexed(result.indices, palettes[0], indexed_format(path))
    with atomic(path, overwrite) as draft:
        draft.write_bytes(content)


def encode_indexed(indices: Tensor, palette: Tensor, kind: str, like: Frames | None = None) -> bytes:
    """The bytes of a `"PNG"` or `"GIF"` file.

    An animation is encoded in two ways, and the smaller is kept: each frame is the rectangle that changed, or
    that rectangle with its unchanged pixels transparent.

    Args:
        indices: `(H, W)`, or an animation's `(F, H, W)`.
        palette: `(K, C)`, with 256 rows at most. In a GIF, each is fully transparent or opaque.
        kind: The format.
        like: The source file, whose frame timing, resolution and gamma are kept.
    """
    colors = as_rgba("an indexed file's palette", palette, most=256)
    frames, alpha = indices.reshape(-1, *indices.shape[-2:]).byte().cpu(), colors[:, 3]
    if kind == "GIF" and ((alpha > 0) & (alpha < 255)).any():
        raise ValueError("a GIF has no partly transparent colours: write a PNG")
    # One entry serves all transparent pixels.
    if (alpha == 0).sum() > 1 and (kind == "GIF" or len(frames) > 1):
        frames = frames.masked_fill((alpha == 0)[frames.long()], int(alpha.argmin()))
    options: dict[str, Any] = {"optimize": False, "interlace": False} if kind == "GIF" else _png_options(like)
    durations, plays = (like.durations, like.plays) if like else ([DEFAULT_DELAY] * len(frames), 0)
    if len(frames) > 1 and kind == "GIF":
        shown, options["duration"] = _gif_schedule(durations)
        frames = frames[shown]
        if plays != 1:  # a GIF counts the repeats after its first play
            options["loop"] = max(0, plays - 1)
    elif len(frames) > 1:
        options |= {"duration": durations, "loop": plays}
    candidates = [_encode(frames, colors, kind, options, overlaid=False)]
    if len(frames) > 1 and (changes := _changes(frames, colors)):
        candidates.append(_encode(*changes, kind, options, overlaid=True))
    return min(candidates, key=len)


def _changes(frames: Tensor, colors: Tensor) -> tuple[Tensor, Tensor] | None:
    """The frames with their unchanged pixels transparent, and a palette that has an entry for those.

    Returns None if the palette has no spare entry, or if a changed pixel is not opaque, since the previous
    frame would show through it.
    """
    alpha, changed = colors[:, 3], frames[1:] != frames[:-1]
    if (alpha < 255).any() and (alpha[frames[1:][changed].long()] < 255).any():
        return None
    if alpha.all():
        unused = frames.flatten().bincount(minlength=len(colors) + 1)[:256] == 0
        if not unused.any():
            return None
        spare = int(unused.nonzero().max())
        colors = pad(colors, (0, 0, 0, int(spare == len(colors)))).clone()
        colors[spare, 3] = 0
    return torch.cat([frames[:1], frames[1:].where(changed, int(colors[:, 3].argmin()))]), colors


def _encode(frames: Tensor, colors: Tensor, kind: str, options: dict[str, Any], overlaid: bool) -> bytes:
    """With `overlaid`, each frame is painted over the previous one, instead of replacing it."""
    from PIL import Image

    alpha, rgb = colors[:, 3], colors[:, :3].numpy().tobytes()
    pictures = [Image.fromarray(frame.numpy()) for frame in frames]
    info: dict[Any, Any] = {}  # set on each frame, because Pillow reads it there to compare frames
    if kind == "GIF":
        options = options | {"palette": rgb, "disposal": 1 if overlaid or alpha.all() else 2}
        info = {} if alpha.all() else {"transparency": int(alpha.argmin())}
    else:
        options = options | {"blend": int(overlaid)}
        if (alpha < 255).any():
            info = {"transparency": alpha[: int((alpha < 255).nonzero().max()) + 1].numpy().tobytes()}
    for picture in pictures:
        picture.putpalette(rgb)
        picture.info = dict(info)
    pictures[0].save(
        file := io.BytesIO(), kind, save_all=len(frames) > 1, append_images=pictures[1:], **options, **info
    )
    return file.getvalue()


def _gif_schedule(durations: Sequence[float]) -> tuple[list[int], list[int]]:
    """The frames that a GIF shows, and their delays in milliseconds, which add up to the same length.

    A GIF counts in ticks of 10 ms, and browsers stretch a delay under 20 ms to 100 ms. So an animation of
    over 50 frames a second must drop some frames. The first and the last are always kept.
    """
    *starts, end = (round(time / 10) for time in accumulate(durations, initial=0))
    last, ticks = len(starts) - 1, {0: 0}  # the tick at which each kept frame appears
    latest = 0
    for frame in range(1, last):
        tick = max(starts[frame], latest + 2)
        if tick < starts[frame + 1] and tick <= end - 4:
            ticks[frame] = latest = tick
    ticks[last] = max(min(starts[last], end - 2), latest + 2)
    delays = [stop - start for start, stop in pairwise([*ticks.values(), end])]
    return list(ticks), [10 * min(max(2, delay), 0xFFFF) for delay in delays]


def _png_options(like: Frames | None) -> dict[str, Any]:
    from PIL import PngImagePlugin

    chunks = PngImagePlugin.PngInfo()
    for name, content in like.color_chunks.items() if like else ():
        chunks.add(name, content)
    return {"pnginfo": chunks, "dpi": like.dpi if like else None}

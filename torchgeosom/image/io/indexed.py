"""Palette images as files: indexed PNG and GIF, still or animated."""

import io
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
    """Write what `quantize` gave as `.png` or `.gif`. A batch with one palette becomes an animation."""
    palettes = result.palette.reshape(-1, *result.palette.shape[-2:])
    if not torch.equal(palettes, palettes[:1].expand_as(palettes)):
        raise ValueError("the frames of a file need one palette: quantize them with shared=True")
    content = encode_indexed(result.indices, palettes[0], indexed_format(path))
    with atomic(path, overwrite) as draft:
        draft.write_bytes(content)


def encode_indexed(indices: Tensor, palette: Tensor, kind: str, like: Frames | None = None) -> bytes:
    """The bytes of a `"PNG"` or `"GIF"` file.

    An animation is stored as the rectangles that change, or, where that is smaller, as the pixels that do.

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
    options = _gif_options(like, len(frames)) if kind == "GIF" else _png_options(like, len(frames))
    candidates = [_encode(frames, colors, kind, options, overlaid=False)]
    if len(frames) > 1 and (changes := _changes(frames, colors)):
        candidates.append(_encode(*changes, kind, options, overlaid=True))
    return min(candidates, key=len)


def _changes(frames: Tensor, colors: Tensor) -> tuple[Tensor, Tensor] | None:
    """The frames with their unchanged pixels transparent, and a palette that has an entry for those.

    None if no entry is spare, or if a change is not opaque, and so cannot be painted over the last frame.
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
    """With `overlaid`, each frame is painted over the last, instead of replacing it."""
    from PIL import Image

    alpha, rgb = colors[:, 3], colors[:, :3].numpy().tobytes()
    pictures = [Image.fromarray(frame.numpy()) for frame in frames]
    info: dict[Any, Any] = {}  # on each frame, where Pillow looks when it compares them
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


def _gif_options(like: Frames | None, count: int) -> dict[str, Any]:
    options: dict[str, Any] = {"optimize": False, "interlace": False}
    if count > 1:
        durations, plays = _timing(like, count)
        # Delays are in units of 10 ms, and browsers play those under 20 ms as 100 ms.
        ends = [round(end / 10) for end in accumulate(durations, initial=0)]
        options["duration"] = [10 * min(max(2, end - start), 0xFFFF) for start, end in pairwise(ends)]
        if plays != 1:  # a GIF counts the repeats after its first play
            options["loop"] = max(0, plays - 1)
    return options


def _png_options(like: Frames | None, count: int) -> dict[str, Any]:
    from PIL import PngImagePlugin

    options: dict[str, Any] = {"pnginfo": PngImagePlugin.PngInfo(), "dpi": like.dpi if like else None}
    for name, content in like.color_chunks.items() if like else ():
        options["pnginfo"].add(name, content)
    if count > 1:
        options["duration"], options["loop"] = _timing(like, count)
    return options


def _timing(like: Frames | None, count: int) -> tuple[list[float], int]:
    return (like.durations, like.plays) if like else ([DEFAULT_DELAY] * count, 0)

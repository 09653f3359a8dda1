"""Palette images as files: indexed PNG and GIF, still or animated."""

import io
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...files import Pathname, atomic
from ..results import PaletteImage
from .palettes import as_rgba
from .reading import Frames, ImageError

FORMATS = {".png": "PNG", ".apng": "PNG", ".gif": "GIF"}


def indexed_format(path: Pathname) -> str:
    if (kind := FORMATS.get(Path(path).suffix.lower())) is None:
        raise ImageError(f"cannot write {path}: end the name in .png or .gif")
    return kind


def encode_indexed(indices: Tensor, palette: Tensor, kind: str, like: Frames | None = None) -> bytes:
    """The bytes of a `"PNG"` or `"GIF"` file.

    Args:
        indices: `(H, W)`, or an animation's `(F, H, W)`.
        palette: `(K, C)`, with 256 rows at most. In a GIF, each is fully transparent or opaque.
        kind: The format.
        like: The source file, whose frame timing and gamma are kept.
    """
    from PIL import Image, PngImagePlugin

    colors = as_rgba("an indexed file's palette", palette, most=256)
    alpha, frames = colors[:, 3], indices.reshape(-1, *indices.shape[-2:]).byte().cpu()
    options: dict[str, Any] = {}
    if kind == "GIF":
        if ((alpha > 0) & (alpha < 255)).any():
            raise ValueError("a GIF has no partly transparent colours: write a PNG")
        options = {"optimize": False, "interlace": False, "palette": colors[:, :3].numpy().tobytes()}
        if transparent := (alpha == 0).nonzero()[:, 0].tolist():  # a GIF has only one transparent entry
            frames = frames.masked_fill((alpha == 0)[frames.long()], transparent[0])
            options |= {"transparency": transparent[0], "disposal": 2}
    else:
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        for name, content in like.color_chunks.items() if like else ():
            chunks.add(name, content)
        if (alpha < 255).any():
            options["transparency"] = alpha[: int((alpha < 255).nonzero().max()) + 1].numpy().tobytes()
    pictures = [Image.fromarray(frame.numpy()) for frame in frames]
    for picture in pictures:
        picture.putpalette(colors[:, :3].numpy().tobytes())
    if len(pictures) > 1:
        durations, plays = (like.durations, like.plays) if like else ([100] * len(pictures), 0)
        if kind == "GIF":  # delays are in 10 ms units, and browsers play those under 20 ms as 100 ms
            ends = [round(end / 10) for end in accumulate(durations, initial=0)]
            durations = [10 * max(2, end - start) if end > start else 0 for start, end in pairwise(ends)]
        options |= {"save_all": True, "append_images": pictures[1:], "duration": durations}
        if kind == "PNG" or plays != 1:  # a GIF counts the repeats after its first play
            options["loop"] = max(0, plays - 1) if kind == "GIF" else plays
    pictures[0].save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_indexed(result: PaletteImage, path: Pathname, *, overwrite: bool = False) -> None:
    """Write what `quantize` gave as `.png` or `.gif`. A batch with one palette becomes an animation."""
    palettes = result.palette.reshape(-1, *result.palette.shape[-2:])
    if not torch.equal(palettes, palettes[:1].expand_as(palettes)):
        raise ValueError("the frames of a file need one palette: quantize them with shared=True")
    content = encode_indexed(result.indices, palettes[0], indexed_format(path))
    with atomic(path, overwrite) as draft:
        draft.write_bytes(content)

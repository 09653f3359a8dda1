"""The frames of a GIF or an animated PNG, composited as a browser does.

Both formats store a frame as a patch on a canvas that starts transparent. Pillow's own compositing gives
translucent PNG frames the wrong alpha, and cannot clear an area of a GIF whose first frame is opaque. So
Pillow only decodes the patches.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...data.lazy import NDArray


class _Patch(NamedTuple):
    box: tuple[int, int, int, int]
    blends: bool  # whether it is drawn over the canvas; otherwise it replaces the box
    disposal: str  # what then happens to the box, before the next frame: "keep", "clear" or "restore"


def composited_frames(picture: Any) -> Iterator[NDArray]:
    """Yield each frame while `picture` is at it: `(H, W, 3)` uint8, or `(H, W, 4)` with transparency."""
    from PIL import Image

    canvas, has_alpha = Image.new("RGBA", picture.size), picture.has_transparency_data
    seek = _seek_gif if picture.format == "GIF" else _seek_png
    # A PNG's "default image" is for viewers that cannot animate, and is not a frame.
    for frame in range(int(picture.info.get("default_image", 0)), picture.n_frames):
        box, blends, disposal = seek(picture, frame)
        patch, under = picture.convert("RGBA").crop(box), canvas.crop(box)
        canvas.paste(Image.alpha_composite(under, patch) if blends else patch, box)
        has_alpha |= canvas.getchannel("A").getextrema() != (255, 255)
        yield np.array(canvas)[..., : 4 if has_alpha else 3]
        if disposal != "keep":
            canvas.paste(under if disposal == "restore" else (0, 0, 0, 0), box)


def _seek_png(picture: Any, frame: int) -> _Patch:
    picture.seek(frame)
    blends, picture.blend_op = picture.blend_op == 1, 0
    return _Patch(picture.info["bbox"], blends, {1: "clear", 2: "restore"}.get(picture.dispose_op, "keep"))


def _seek_gif(picture: Any, frame: int) -> _Patch:
    from PIL import Image

    if frame:  # give Pillow an empty canvas to draw the patch on, and no earlier disposal to carry over
        picture.im, picture._mode = Image.new("RGBA", picture.size).im, "RGBA"
        picture.dispose, picture.disposal_method = None, 0
        picture.seek(frame)
    disposal = {2: "clear", 3: "restore"}.get(picture.disposal_method, "keep")
    return _Patch(picture.dispose_extent, frame > 0, disposal)

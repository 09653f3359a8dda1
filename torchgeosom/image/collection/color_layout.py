"""The MPEG-7 Color Layout descriptor (Kasutani and Yamada 2001), as the reference software computes it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ... import checks
from ...ops.runtime import chunks, no_autocast_no_compile
from ..color import to_uint8, visible
from ..inputs import check_image

_ZIGZAG = [0, 1, 8, 16, 9, 2]  # the coefficients kept, as row * 8 + column
_LUMA_DC = {0: 4, 64: 2, 96: 1, 160: 2, 192: 4}  # a quantizer's step width, from each level upward
_CHROMA_DC = {0: 256, 64: 4, 96: 2, 112: 1, 144: 2, 160: 4, 192: 256}
_AC = {0: 1, 64: 2, 128: 4}


class ColorLayout(nn.Module):
    """The spatial layout of an image's colours as twelve numbers: 6 of Y, 3 of Cb and 3 of Cr.

    They are the lowest DCT coefficients of the image reduced to 8 x 8 cells. The module takes `(C, H, W)`
    or `(B, C, H, W)`, uint8 or float in [0, 1], and gives float32 `(12,)` or `(B, 12)` on the same device.
    Alpha is composited on white. Further inputs, such as a label in a `transforms.v2.Compose`, pass through.

    Args:
        quantized: Give the standard's integer codes. False gives the coefficients with no rounding anywhere,
            and with a gradient.

    Example:
        >>> ColorLayout()(torch.zeros(3, 64, 64)).int().tolist()
        [2, 16, 16, 16, 16, 16, 32, 16, 16, 32, 16, 16]
    """

    def __init__(self, quantized: bool = True) -> None:
        super().__init__()
        self.quantized = checks.flag("quantized", quantized)

    @no_autocast_no_compile
    def forward(self, images: Any, *others: Any) -> Any:
        if isinstance(images, tuple) and not others:
            return self.forward(*images)
        check_image(images)
        batch = images.as_subclass(Tensor).reshape(-1, *images.shape[-3:])
        for axis in 2, 3:
            batch = batch.repeat_interleave(8, axis) if batch.shape[axis] < 8 else batch
        parts = chunks(len(batch), 8 * batch[0].numel(), batch.device)
        means = torch.cat([self._cell_means(batch[part]) for part in parts])

        index = torch.arange(8, dtype=torch.float64, device=means.device)
        basis = (index[:, None] * (index + 0.5) * (math.pi / 8)).cos() / 2
        basis[0] = math.sqrt(1 / 8)
        coefficients = (basis @ means @ basis.T).flatten(2)[..., _ZIGZAG]
        luma, blue, red = (_codes(coefficients) if self.quantized else coefficients).unbind(1)
        layout = torch.cat([luma, blue[:, :3], red[:, :3]], 1).float().view(*images.shape[:-3], 12)
        return (layout, *others) if others else layout

    def extra_repr(self) -> str:
        return f"quantized={self.quantized}"

    def _cell_means(self, images: Tensor) -> Tensor:
        """Y, Cb and Cr in each cell, `(B, 3, 8, 8)` float64."""
        down, across = (_cell_mask(side, images.device) for side in images.shape[2:])
        sums = down.new_zeros(len(images), 3, 8, 8)
        for rows in chunks(images.shape[2], 16 * images[:, 0, 0].numel(), images.device):
            sums = sums + down[:, rows] @ (self._ycbcr(images[:, :, rows].transpose(0, 1)) @ across.T)
        means = sums / (down.sum(1, keepdim=True) * across.sum(1))
        return means.floor() if self.quantized else means

    def _ycbcr(self, planes: Tensor) -> Tensor:
        """Convert to YCbCr with the standard's own operations in float64, as its floors amplify rounding."""
        planes = visible(planes)
        if self.quantized or planes.dtype == torch.uint8:
            red, green, blue = to_uint8(planes).contiguous().double().expand(3, -1, -1, -1)
        else:
            red, green, blue = (255 * planes.double()).expand(3, -1, -1, -1)
        # Dividing by 256 is exact, so it can be folded into the factors without changing the result.
        luma = (red * (0.299 / 256)).add_(green * (0.587 / 256)).add_(blue * (0.114 / 256))
        half = 0.5 if self.quantized else 0
        channels = [(219 * luma).add_(16 + half)]
        for gain, plane in (0.564, blue), (0.713, red):
            channels.append((plane / 256).sub_(luma).mul_(224 * gain).add_(128 + half))
        return torch.stack(channels, 1).floor_() if self.quantized else torch.stack(channels, 1)


def _cell_mask(side: int, device: torch.device) -> Tensor:
    """`(8, side)`: 1 where a pixel is in a cell."""
    return (torch.arange(side, device=device) * 8 // side == torch.arange(8, device=device)[:, None]).double()


def _codes(coefficients: Tensor) -> Tensor:
    """Quantize coefficients, `(B, 3, 6)`."""
    coefficients = (coefficients + 0.499999).floor().long()
    dc, ac = coefficients[..., :1] // 8, coefficients[..., 1:]
    ac[:, 0] = ac[:, 0].div(2, rounding_mode="trunc")
    ac = ac.clamp(-256, 239)
    luma, chroma = _steps(dc[:, :1], _LUMA_DC) // 2, _steps(dc[:, 1:], _CHROMA_DC).clamp(max=63)
    dc = torch.cat([luma, chroma], 1)
    return torch.cat([dc, (ac.sign() * _steps(ac.abs(), _AC) + 132) // 8], 2)


def _steps(values: Tensor, widths: dict[int, int]) -> Tensor:
    """Each value's bin in a piecewise-uniform quantizer."""
    stops = [*list(widths)[1:], 2**16]
    counts = [
        (values.clamp(start, stop) - start) // width
        for (start, width), stop in zip(widths.items(), stops, strict=True)
    ]
    return torch.stack(counts).sum(0)

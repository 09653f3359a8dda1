"""Images: their files, their colours, and their segmentation."""

from .color import luv_to_rgb, rgb_to_luv
from .files import ImageError, read_image, sample_photograph, write_image, write_labels
from .segmentation import PaletteImage, segment

__all__ = [
    "ImageError",
    "PaletteImage",
    "luv_to_rgb",
    "read_image",
    "rgb_to_luv",
    "sample_photograph",
    "segment",
    "write_image",
    "write_labels",
]

"""Images: their files, their colours, and their segmentation."""

from .collection import describe, find_images
from .color import luv_to_rgb, rgb_to_luv
from .files import ImageError, read_image, sample_photograph, write_image, write_labels
from .layout import ColorLayout
from .segmentation import PaletteImage, segment
from .sheets import contact_sheet, plot_collection

__all__ = [
    "ColorLayout",
    "ImageError",
    "PaletteImage",
    "contact_sheet",
    "describe",
    "find_images",
    "luv_to_rgb",
    "plot_collection",
    "read_image",
    "rgb_to_luv",
    "sample_photograph",
    "segment",
    "write_image",
    "write_labels",
]

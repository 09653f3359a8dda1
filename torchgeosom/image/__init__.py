"""Images: their files, their colours, and their segmentation, palettes and descriptors."""

from .collection import describe, find_images
from .color import luv_to_rgb, rgb_to_luv
from .indexed import write_indexed
from .layout import ColorLayout
from .palettes import read_palette, write_palette
from .quantization import quantize
from .quantizer import ColorQuantizer
from .reading import Frames, ImageError, read_frames, read_image, sample_photograph
from .results import PaletteImage
from .segmentation import segment
from .sheets import contact_sheet, plot_collection
from .writing import write_image, write_labels

__all__ = [
    "ColorLayout",
    "ColorQuantizer",
    "Frames",
    "ImageError",
    "PaletteImage",
    "contact_sheet",
    "describe",
    "find_images",
    "luv_to_rgb",
    "plot_collection",
    "quantize",
    "read_frames",
    "read_image",
    "read_palette",
    "rgb_to_luv",
    "sample_photograph",
    "segment",
    "write_image",
    "write_indexed",
    "write_labels",
    "write_palette",
]

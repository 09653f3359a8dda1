"""Images: file I/O, colour spaces, segmentation, quantization, descriptors and clustering."""

from .bands import false_color
from .collection.clustering import cluster_images
from .collection.color_layout import ColorLayout
from .collection.descriptors import describe, find_images
from .collection.encoders import encode
from .collection.sheets import contact_sheet, plot_collection
from .color import luv_to_rgb, rgb_to_luv
from .io.geotiff import Bands, read_bands
from .io.indexed import write_indexed
from .io.palettes import read_palette, write_palette
from .io.reading import Frames, ImageError, read_frames, read_image, sample_photograph
from .io.writing import write_image, write_labels
from .quantization.quantize import quantize
from .quantization.quantizer import ColorQuantizer
from .results import PaletteImage
from .segmentation.by_region import region_hierarchy
from .segmentation.hierarchy import RegionHierarchy
from .segmentation.painting import outline
from .segmentation.segment import segment
from .segmentation.superpixels import superpixels

__all__ = [
    "Bands",
    "ColorLayout",
    "ColorQuantizer",
    "Frames",
    "ImageError",
    "PaletteImage",
    "RegionHierarchy",
    "cluster_images",
    "contact_sheet",
    "describe",
    "encode",
    "false_color",
    "find_images",
    "luv_to_rgb",
    "outline",
    "plot_collection",
    "quantize",
    "read_bands",
    "read_frames",
    "read_image",
    "read_palette",
    "region_hierarchy",
    "rgb_to_luv",
    "sample_photograph",
    "segment",
    "superpixels",
    "write_image",
    "write_indexed",
    "write_labels",
    "write_palette",
]

"""Reading a TIFF's bands as measurements, with their nodata value and their place on the Earth."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...files import Pathname
from ..bands import has_values, to_bands
from .reading import only_page, opened

Georeference = Sequence[tuple[int, int, int, Any]]  # TIFF tags, each as its code, type, count and value

NODATA_TAG = 42113  # GDAL's
# The pixel scale, tie points, transformation, and three tags for the coordinate system.
_GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737


class Bands(NamedTuple):
    """The contents of a TIFF file."""

    values: Tensor  # (C, H, W), as stored and without alpha. Integers of over 8 bits become float32.
    mask: Tensor  # (H, W): False where a band is NaN or nodata, or the file's alpha or mask is 0
    georeference: Georeference  # for `write_labels`; empty if the file has none


def read_bands(path: Pathname, *, alpha: bool = True) -> Bands:
    """Read a TIFF or GeoTIFF with any number of bands, for `segment(values, mask=mask, bands=True)`.

    A last band that the file marks as alpha becomes part of the mask. GDAL marks any fourth 8-bit band so by
    default, even an infrared one, and `alpha=False` keeps it as a band.

    Example:
        >>> import tempfile, tifffile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tifffile.imwrite(f"{folder}/heights.tif", np.array([[-3.5, 800, np.nan]]))
        ...     read_bands(f"{folder}/heights.tif").mask.tolist()
        [[True, True, False]]
    """
    from tifffile import TiffFile

    with opened(path) as file, TiffFile(file) as tiff:
        page = only_page(tiff)
        if page.imagedepth > 1:
            raise ValueError("it holds a volume, and a flat image is needed")
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), 0) if "S" in page.axes else values[None]
        present = np.isfinite(values)
        if (nodata := page.tags.valueof(NODATA_TAG)) is not None:
            present &= values != float(nodata)
        shown = [
            one.asarray() for one in tiff.pages if one.aspage().is_mask and one.shape == values.shape[1:]
        ]
        if alpha and page.extrasamples and page.extrasamples[-1] != 0:
            values, present, shown = values[:-1], present[:-1], [*shown, values[-1]]
        if page.photometric == 3 and page.colormap is not None:  # The values are indices into a palette.
            values = (page.colormap[:, values[0]] >> 8).astype(np.uint8)
        mask = has_values(torch.from_numpy(present))
        for plane in shown:
            mask &= torch.from_numpy(plane != 0)
        tags = [
            (tag.code, int(tag.dtype), tag.count, _value(tag)) for tag in page.tags if tag.code in _GEO_TAGS
        ]
        return Bands(to_bands(values), mask, tags)


def is_geotiff(path: Pathname) -> bool:
    """Whether a TIFF file is georeferenced, or has a nodata value."""
    from tifffile import TiffFile

    with opened(path) as file, TiffFile(file) as tiff:
        return any(code in tiff.pages.first.tags for code in (*_GEO_TAGS, NODATA_TAG))


def _value(tag: Any) -> Any:
    """Text stays the file's own bytes, since other tags point into it. Numbers may change byte order."""
    return tag.astuple()[3] if tag.dtype == 2 else np.ravel(tag.value).tolist()

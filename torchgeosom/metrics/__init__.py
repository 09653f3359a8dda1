"""Measures of a result's quality."""

from .agreement import nmi
from .fidelity import psnr
from .validity import cdbw

__all__ = ["cdbw", "nmi", "psnr"]

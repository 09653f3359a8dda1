"""Quality metrics for clusterings and images."""

from .agreement import nmi
from .fidelity import psnr
from .validity import cdbw

__all__ = ["cdbw", "nmi", "psnr"]

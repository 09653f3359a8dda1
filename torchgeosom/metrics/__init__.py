"""Quality metrics for clusterings and images."""

from .agreement import ari, nmi
from .fidelity import psnr
from .validity import cdbw

__all__ = ["ari", "cdbw", "nmi", "psnr"]

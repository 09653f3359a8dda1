"""Quality metrics for clusterings and images."""

from .agreement import ari, nmi
from .fidelity import psnr
from .segmentation import covering, rand_index, variation_of_information
from .validity import cdbw

__all__ = ["ari", "cdbw", "covering", "nmi", "psnr", "rand_index", "variation_of_information"]

"""Quality metrics for clusterings and images."""

from .agreement import ari, nmi
from .cdbw import cdbw
from .fidelity import psnr
from .segmentation import covering, rand_index, variation_of_information

__all__ = ["ari", "cdbw", "covering", "nmi", "psnr", "rand_index", "variation_of_information"]

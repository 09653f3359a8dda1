"""Models whose state is fitted buffers, and the files that hold them."""

from .files import load, save
from .fitted import Fitted, empty, fitting
from .model import Model, rebuild

__all__ = ["Fitted", "Model", "empty", "fitting", "load", "rebuild", "save"]

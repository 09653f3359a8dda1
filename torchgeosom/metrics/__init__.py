"""Measures of a result's quality."""

from .fidelity import psnr

__all__ = ["psnr"]

"""Colour quantization: choosing a palette, and mapping pixels to it."""

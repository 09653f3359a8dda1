"""An HTML page on which to explore the rows of a map or a clustering."""

from .page import Page, explore

__all__ = ["Page", "explore"]

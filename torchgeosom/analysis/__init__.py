"""What can be read from a trained map."""

from .plots import plot_graph

__all__ = ["plot_graph"]

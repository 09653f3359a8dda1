"""Lattices: how a map's units are arranged."""

from .base import Lattice, Neighborhood
from .graph import Graph
from .grid import Grid, Periodic, Shape, Topology
from .sphere import Sphere

__all__ = ["Graph", "Grid", "Lattice", "Neighborhood", "Periodic", "Shape", "Sphere", "Topology"]

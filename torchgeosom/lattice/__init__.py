"""Where a map's units live: on a regular grid, or in a network that the map grew."""

from .grid import Lattice, Neighborhood, Periodic, Shape, Topology
from .network import Network

__all__ = ["Lattice", "Neighborhood", "Network", "Periodic", "Shape", "Topology"]

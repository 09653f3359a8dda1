"""What can be read from a trained map: its regions, and plots."""

from .comparison import Comparison, compare
from .data_plots import plot_geodesic, plot_graph
from .field_plots import plot_fields
from .layouts import as_tree, in_perspective, perspective
from .map_plots import plot_components, plot_hits, plot_labels, plot_thumbnails, plot_u_matrix, plot_units
from .position_plots import plot_positions
from .profiles import profile
from .regions import Regions, plot_region_counts, regions
from .scoring import BlendSweep, Clustering, choose_blend, score_regions
from .trajectories import Trajectory, plot_trajectory, trajectory
from .tree_plots import plot_hierarchy, plot_stars

__all__ = [
    "BlendSweep",
    "Clustering",
    "Comparison",
    "Regions",
    "Trajectory",
    "as_tree",
    "choose_blend",
    "compare",
    "in_perspective",
    "perspective",
    "plot_components",
    "plot_fields",
    "plot_geodesic",
    "plot_graph",
    "plot_hierarchy",
    "plot_hits",
    "plot_labels",
    "plot_positions",
    "plot_region_counts",
    "plot_stars",
    "plot_thumbnails",
    "plot_trajectory",
    "plot_u_matrix",
    "plot_units",
    "profile",
    "regions",
    "score_regions",
    "trajectory",
]

"""Option values shared by the library and the command line. Importing this does not load torch."""

from typing import Literal

Mode = Literal["batch", "online"]
Cost = Literal["density", "rattray"]
Method = Literal["batch", "geodesic", "median", "growing"]
SpaceName = Literal["oklab", "lab", "luv", "rgb"]
Scaling = Literal["auto", "standard", "none"]
SegmentBy = Literal["color", "region"]

"""The values of the settings that the command line offers too. Importing this loads no torch."""

from typing import Literal

Mode = Literal["batch", "online"]
Cost = Literal["density", "rattray"]
Method = Literal["batch", "geodesic", "median", "growing"]
SpaceName = Literal["lab", "luv", "rgb"]
Scaling = Literal["auto", "standard", "none"]

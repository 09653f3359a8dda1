"""Geodesics that follow the data's density (Díaz Ramos 2010), in the order in which they are built.

`density` fits a Gaussian mixture to the rows, with components from `pooling`. `segments` integrates a cost
along straight segments under that density. `graph` joins vertices by such `edges`, and finds all shortest
paths by Floyd-Warshall. `routes` extends those paths to points that are not vertices. `metric` offers the
result to a map as a geometry, with initial units from `seeding`. `spacing` builds the graph for wide data.
"""

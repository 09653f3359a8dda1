"""Sums over the rows of each cell, and over the Gaussians of a mixture."""

"""Marginal medians, vector medians and medoids."""

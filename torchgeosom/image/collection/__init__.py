"""Image collections: descriptors, clustering and contact sheets."""

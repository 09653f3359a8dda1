"""The jobs of scripts/benchmark.py."""

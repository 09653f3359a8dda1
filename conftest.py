import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    """At the root, so that the docstrings' examples are seeded too."""
    torch.manual_seed(0)

import os

import pytest
import torch

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each took every core would spend their time waiting
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    """At the root, so that the docstrings' examples are seeded too."""
    torch.manual_seed(0)

import os
import re
import traceback
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch.overrides import TorchFunctionMode

from simulated_cuda import SimulatedCuda

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, cuda, or simulated for the stand-in for a GPU")
    parser.addoption("--skip-missing", action="store_true", help="skip tests that need a missing package")


def _skip_if_a_package_is_missing(report, config):
    missing = report.failed and re.search(r"No module named '(?!torchgeosom)(\w+)", str(report.longrepr))
    if missing and config.getoption("--skip-missing"):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"needs {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_if_a_package_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_if_a_package_is_missing((yield), item.config)


@pytest.fixture(scope="session")
def simulated(request):
    return request.config.getoption("--device") == "simulated"


@pytest.fixture(scope="session")
def device(request, simulated):
    return torch.device("cuda" if simulated else request.config.getoption("--device"))


class AsOnTheCpu(TorchFunctionMode):
    """Gives a test on a GPU the random numbers that it has on the CPU, and lets it hand tensors to NumPy.

    The library gets no such help.
    """

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, draws = kwargs or {}, function in (torch.rand, torch.randn, torch.randint, torch.randperm)
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        helped = draws or function.__name__ in ("numpy", "__array__")
        if not helped or "device" in kwargs or any(name.startswith("torchgeosom") for name in callers):
            return function(*args, **kwargs)
        if draws:
            return function(*args, **kwargs, device="cpu").to(self.device)
        return function(args[0].cpu(), *args[1:], **kwargs)


@pytest.fixture
def on_device(device, simulated):
    """Makes that device the default, so that a test's data and models are made there."""
    with ExitStack() as modes:
        for mode in [SimulatedCuda()] * simulated + [device, AsOnTheCpu(device)] * (device.type != "cpu"):
            modes.enter_context(mode)
        yield


@pytest.fixture
def without_gpus(monkeypatch):
    """For commands whose results are compared with the CPU's."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(scope="session")
def data():
    """The folder of public images, which is no part of the project."""
    if "TORCHGEOSOM_DATA" not in os.environ:
        pytest.skip("TORCHGEOSOM_DATA is not set")
    return Path(os.environ["TORCHGEOSOM_DATA"]).resolve()


@pytest.fixture(scope="session")
def host_moons():
    from sklearn.datasets import make_moons

    x, labels = make_moons(2000, noise=0.05, random_state=0)
    return torch.tensor(x, dtype=torch.float32), torch.tensor(labels)


@pytest.fixture
def moons(host_moons):
    return tuple(one.to(torch.get_default_device()) for one in host_moons)


@pytest.fixture(scope="session")
def shaded_balls():
    """Makes an image of three balls, lit from one side before a grey wall, and its true labels."""

    def render(seed=0, size=160):
        y, x = torch.meshgrid(torch.linspace(0, 1, size), torch.linspace(0, 1, size), indexing="ij")
        image, truth = (0.5 + 0.1 * x).expand(3, -1, -1), torch.zeros(size, size, dtype=torch.int64)
        balls = {
            (0.33, 0.33, 0.30): (1.0, 0.1, 0.08),
            (0.75, 0.70, 0.22): (0.95, 0.85, 0.1),
            (0.22, 0.82, 0.14): (0.15, 0.3, 0.9),
        }
        for label, ((top, left, radius), color) in enumerate(balls.items(), 1):
            down, across = (y - top) / radius, (x - left) / radius
            depth = (1 - down**2 - across**2).clamp(min=0).sqrt()
            light = 0.3 + 0.7 * (0.6 * depth - 0.57 * (down + across)).clamp(0, 1)
            image = torch.where(depth > 0, torch.tensor(color)[:, None, None] * light, image)
            truth[depth > 0] = label
        noise = 0.015 * torch.randn(image.shape, generator=torch.Generator().manual_seed(seed))
        return ((image + noise).clamp(0, 1) * 255).round().byte(), truth

    return render

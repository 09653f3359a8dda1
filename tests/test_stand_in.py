"""What the stand-in alone can show: GPUs without Triton or float64."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_cuda import SimulatedCuda
from torchgeosom import (
    SOM,
    GeodesicSOM,
    GrowingSOM,
    MedianSOM,
    NeuralGas,
    SOMLayer,
    lattice,
    metrics,
    ops,
    quantize,
)
from torchgeosom.ops import runtime


def blobs(rows, features=3):
    return torch.randn(rows, features) + 4 * torch.randn(5, features).repeat(rows // 5, 1)


def test_without_triton_the_online_geodesic_rule_does_not_change():
    x, make = blobs(300), partial(GeodesicSOM, 4, mode="online", vertices=12)
    with SimulatedCuda(triton=False):
        error = make().cuda().fit(x).quantization_error(x)
    assert error == pytest.approx(make().fit(x).quantization_error(x), rel=0.02)


FLAT_MAPS = {
    "batch": (partial(SOM, (3, 3), epochs=2), 9000),
    "hex-cosine": (partial(SOM, (2, 3), epochs=2, topology="hex", metric="cosine", standardize=True), 200),
    "sphere": (partial(SOM, lattice.Sphere(12), epochs=2, metric="manhattan", missing=True), 200),
    "online": (partial(SOM, 4, mode="online", epochs=1, frequency_sensitive=True, narrowing=True), 40),
    "median": (partial(MedianSOM, 4, epochs=2, warmup=2), 200),
    "growing": (partial(GrowingSOM, 5, epochs=1), 40),
    "neural-gas": (partial(NeuralGas, 5, epochs=3), 200),
}


@pytest.mark.parametrize(("make", "rows"), FLAT_MAPS.values(), ids=FLAT_MAPS)
def test_the_flat_maps_run_without_float64(make, rows):
    x, weight = blobs(rows).double().numpy(), 1 + torch.rand(rows)
    expected = make().fit(x, sample_weight=weight)
    with SimulatedCuda(kind="mps"):
        som = make().to("mps").fit(x, sample_weight=weight)
        assert som.quantization_error(x) == pytest.approx(expected.quantization_error(x), rel=0.02)
        assert som.partial_fit(x[:20]).label_units(x, x[:, 0] > 0).hits(x).sum() == rows
        assert (som.distances(x[:5]).device.type, som.u_matrix().isfinite().all()) == ("mps", True)
        som.load_state_dict(expected.state_dict())
        assert torch.equal(som.predict(x).cpu(), expected.predict(x))


def test_a_network_and_a_palette_move_to_a_gpu_without_float64(shaded_balls):
    z, image = torch.randn(50, 3), shaded_balls(size=32)[0]
    network, layer = nn.ModuleList([SOMLayer((3, 3), 3), SOM(4).fit(z)]), SOMLayer((3, 3), 3)
    with SimulatedCuda(kind="mps"):
        with pytest.raises(TypeError, match="float64"):
            z.double().to("mps")
        network.to("mps")
        for _ in range(3):
            assert_close(network[0](z.to("mps")).quantized.cpu(), layer(z).quantized, atol=1e-4, rtol=0)
        for settings in {}, {"dither": 1}, {"dither": 1, "ordered": True}, {"psnr": 20}:
            ours, expected = (
                metrics.psnr(one, quantize(one, 12, **settings).image) for one in (image.to("mps"), image)
            )
            assert ours.item() == pytest.approx(expected.item(), abs=0.5)
        with pytest.raises(ValueError, match="needs float64"):
            SOM(2).to("mps").fit(z.double() + 1e9)


def test_a_graphs_mask_is_never_widened_whole(monkeypatch):
    class Widenings(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.overloadpacket.__name__ in ("sum", "count_nonzero") and args[0].dtype == torch.bool:
                self.largest = max(self.largest, args[0].numel())
            return function(*args, **kwargs or {})

    monkeypatch.setattr(runtime, "chunk_budget", lambda device: 2**14)
    with Widenings() as seen:
        ops.floyd_warshall(torch.rand(400, 400).masked_fill(torch.rand(400, 400) > 0.02, torch.inf))
    assert 0 < seen.largest <= 2**14


class TF32(TorchDispatchMode):
    """Rounds the factors of each float32 matrix product to ten bits, as a GPU does where TF32 is enabled."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        def rounded(x):
            return ((x.view(torch.int32) + 4096) & -8192).view(x.dtype) if x.dtype == torch.float32 else x

        name = function.overloadpacket.__name__
        if name == "_euclidean_dist":
            a, b = args
            squares = a.square().sum(-1, keepdim=True) + b.square().sum(-1) - 2 * rounded(a) @ rounded(b).mT
            return squares.clamp(min=0).sqrt()
        return function(*(map(rounded, args) if name in ("mm", "bmm") else args), **kwargs or {})


@pytest.mark.parametrize("features", [20, 80])
def test_diffusion_resolves_distant_groups_under_tf32(features, request):
    truth = torch.arange(600) % 6
    x = torch.randn(600, features) + 3 * torch.randn(6, features)[truth] + 2000 * (truth[:, None] % 2)
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with TF32():
        labels = GeodesicSOM(6).fit_predict(x)
    assert metrics.nmi(labels, truth) > 0.99

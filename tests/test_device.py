"""What is promised on a GPU. It runs on the GPU that `pytest --device` names, or else on a simulated one."""

from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader
from typer.testing import CliRunner

from simulated_cuda import SimulatedCuda
from torchgeosom import (
    GHSOM,
    GTM,
    SOM,
    ColorLayout,
    DynamicSOM,
    GeodesicSOM,
    GrowingSOM,
    MedianSOM,
    NeuralGas,
    SOMLayer,
    TensorBoardLogger,
    cluster,
    load,
    metrics,
    ops,
    quantize,
    save,
    segment,
    write_image,
)
from torchgeosom.analysis import perspective
from torchgeosom.cli import app
from torchgeosom.cli.common import choose_device
from torchgeosom.lattice import Graph, Sphere
from torchgeosom.maps import training, units
from torchgeosom.ops import dispatch, statistics
from torchgeosom.ops.dispatch import KernelDispatch
from torchgeosom.ops.search import euclidean as search
from torchgeosom.ops.sums import cells
from torchgeosom.rules import growing, neural_gas

FAIR = {"frequency_sensitive": True, "narrowing": True}
PUBLISHED = partial(GeodesicSOM, mode="online", vertices=20, epochs=2)
MAPS = {  # each with its rows and features
    "subsampled": (partial(SOM, (4, 4), epochs=2), 9000, 3),
    "pca": (partial(SOM, (12, 12), epochs=1, sigma=2), 9000, 130),
    "textbook": (partial(SOM, (4, 4), epochs=2, topology="hex", neighborhood="bubble"), 300, 20),
    "cosine": (partial(SOM, (4, 4), epochs=2, metric="cosine"), 300, 3),
    "missing": (partial(SOM, (4, 4), epochs=2, missing=True), 300, 20),
    "manhattan": (partial(SOM, (4, 4), epochs=2, metric="manhattan", missing=True), 300, 3),
    "median": (partial(MedianSOM, (4, 4), epochs=2, warmup=1), 30, 3),
    "geodesic": (partial(GeodesicSOM, (3, 3), epochs=2, vertices=30), 300, 3),
    "correlation": (partial(SOM, Sphere(12), epochs=2, metric="correlation"), 300, 5),
    "dtw": (partial(SOM, Graph([[0, 1], [1, 2], [1, 3]]), epochs=2, metric="dtw"), 50, 5),
    "function": (
        partial(SOM, (2, 2), epochs=2, metric=lambda x, units: (x[:, None] - units).abs().amax(2)),
        50,
        3,
    ),
    "neural-gas": (partial(NeuralGas, 6, epochs=3), 300, 3),
    "online-sphere": (partial(SOM, Sphere(12), mode="online", epochs=1, **FAIR), 70, 3),
    "online": (partial(SOM, (3, 3), mode="online", epochs=2), 70, 3),
    "online-manhattan": (partial(SOM, 4, mode="online", epochs=1, metric="manhattan", missing=True), 70, 3),
    "online-fair": (partial(SOM, (3, 3), mode="online", epochs=1, metric="cosine", **FAIR), 70, 3),
    "online-median": (partial(MedianSOM, 3, mode="online", epochs=1, warmup=1), 20, 3),
    "online-geodesic": (partial(PUBLISHED, 6, **FAIR), 300, 3),
    "online-rattray": (partial(PUBLISHED, (2, 2), cost="rattray", epochs=1), 300, 2),
    "online-growing": (partial(GrowingSOM, 6), 70, 3),
    "online-growing-to-rest": (partial(GrowingSOM, 2, epochs=6, tolerance=2e-3), 70, 3),
}
every_map = pytest.mark.parametrize("name", MAPS)


class RealGpu:
    """The real one, with the simulated one's questions."""

    unordered = ()  # it shows this by results that differ

    @contextmanager
    def no_waiting(self, mode="error"):
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode(mode)
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)

    def may_wait(self):
        return self.no_waiting("default")


@pytest.fixture
def gpu(device, simulated):
    if device.type == "cuda" and not simulated:
        with torch.cuda.device(device):
            yield RealGpu()
    else:
        with SimulatedCuda() as stand_in:
            yield stand_in


def case(name):
    make, rows, features = MAPS[name]
    x = torch.randn(rows, features) + 4 * torch.randn(5, features).repeat(rows // 5, 1)
    if make().geometry.missing:
        x[::3, 1] = torch.nan
    return make, x


@every_map
def test_a_map_is_the_cpus_and_its_seed_repeats(name, gpu):
    make, x = case(name)
    som, expected = make().cuda().fit(x.cuda()), make().fit(x)
    assert som.predict(x).is_cuda
    assert som.quantization_error(x) == pytest.approx(expected.quantization_error(x), rel=0.02)
    assert torch.equal(som.wins.cpu(), expected.wins)
    again = make().cuda().fit(x.numpy()).state_dict()
    assert all(torch.equal(value, again[key]) for key, value in som.state_dict().items())
    assert not gpu.unordered


@every_map
@pytest.mark.parametrize("weighted", [False, True])
def test_no_epoch_waits(name, weighted, gpu):
    (make, x), run_epoch = case(name), training._run_epoch

    def without_waiting(step, progress):
        if isinstance(progress.som, GeodesicSOM):  # its next-hop table is built once, on first use
            assert progress.som.graph.router.with_next_hops
        run_epoch(gpu.no_waiting()(step), progress)

    make(epochs=1).cuda().fit(x)  # a kernel's check on first use does wait
    with ExitStack() as patches:
        patches.enter_context(patch.object(training, "_run_epoch", without_waiting))
        # A learnt lattice is read from the device after each epoch.
        for owner, function in [
            (growing._Network, "store"),
            (neural_gas, "hebbian_edges"),
            (units, "Graph"),
        ]:
            patches.enter_context(patch.object(owner, function, gpu.may_wait()(getattr(owner, function))))
        make().cuda().fit(x, sample_weight=torch.rand(len(x)) if weighted else None)


@pytest.mark.parametrize("settings", [{}, {"learnable": True}, {"metric": "cosine", "topology": "hex"}])
def test_a_layers_step_does_not_wait_and_equals_the_cpus(settings, gpu):
    on_cpu, on_gpu = SOMLayer((4, 4), 3, **settings), SOMLayer((4, 4), 3, **settings).cuda()
    for step in range(5):
        z, mask = torch.randn(50, 3), torch.rand(50) < 0.9
        z[0, 0], mask[0] = torch.nan, False
        given = z.cuda(), mask.cuda()
        with gpu.no_waiting() if step else gpu.may_wait():  # a kernel's check on first use does wait
            quantized, _, loss = on_gpu(*given)
            on_gpu.usage(), on_gpu.perplexity()
        assert_close((quantized.cpu(), loss.cpu()), on_cpu(z, mask)[::2])
    assert not gpu.unordered


def test_the_stand_in_notices_what_a_gpu_would():
    with SimulatedCuda() as gpu:
        x = torch.rand(5).cuda()
        for waits in x.tolist, x.nonzero, lambda: x[x > 0], lambda: x[x.argmin()], lambda: x.new_tensor(1):
            with pytest.raises(RuntimeError, match="waited"), gpu.no_waiting():
                waits()
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.rand(5)
        x.index_add_(0, x.argsort(), x.cumsum(0))
        assert gpu.unordered == ["cumsum", "index_add_"]


@pytest.mark.parametrize("subsample", [False, True])
@pytest.mark.parametrize("loader", [False, True])
def test_rows_past_a_chunk_stream_from_the_host_without_a_wait(subsample, loader, gpu):
    x, som = torch.randn(9000, 3), SOM((4, 4), epochs=2, subsample=subsample and not loader).cuda()
    with patch("torchgeosom.ops.runtime.chunk_budget", lambda device: 8000):
        som.fit(rows := DataLoader(x, 1000) if loader else x.numpy())
        with gpu.no_waiting():
            bmus = som.predict(rows)
    assert_close(
        som.weight.cpu(), SOM((4, 4), epochs=2, subsample=som.subsample).fit(x).weight, atol=0.01, rtol=0
    )
    assert torch.equal(bmus, som.predict(x))


@pytest.mark.parametrize("norm", [1, 2])
def test_medians_with_empty_cells_and_rows_of_no_weight(norm, gpu):
    given = torch.randint(5, (200, 3)).float(), torch.randint(20, (200,)) * 2 + 1, torch.randint(3, (200,))
    found, expected = (
        ops.cell_medians(x, cell, 45, weight, norm)
        for x, cell, weight in ([one.cuda() for one in given], given)
    )
    assert_close([one.cpu() for one in found], list(expected), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sums_do_not_depend_on_the_order(dtype, gpu):
    cell, order = torch.randint(6, (5000,)), torch.randperm(5000)
    sizes = torch.tensor([1e-20, 1, 1e20, 0, 1, 1], dtype=dtype)
    values = torch.rand(5000, 3, dtype=dtype) * sizes[cell, None]
    sums, shuffled = (ops.cell_sums(values[rows].cuda(), cell[rows].cuda(), 7) for rows in (..., order))
    assert torch.equal(sums, shuffled)
    assert_close(
        sums.cpu(),
        ops.cell_sums(values.double(), cell, 7).to(dtype),
        rtol=16 * torch.finfo(dtype).eps,
        atol=0,
    )
    whole = torch.randint(2**40, (5000,)).double()
    assert torch.equal(cells.cumsum(whole.cuda()).cpu(), whole.cumsum(0))
    assert not gpu.unordered


def test_images_and_clusters(shaded_balls, moons, gpu, tmp_path):
    image = shaded_balls(size=48)[0]
    for reduce in (
        partial(quantize, colors=32, dither=0.5),
        partial(quantize, colors=32, dither=1, ordered=True),
        partial(segment, segments=4, vertices=40),
        partial(segment, by="region"),
    ):
        result, expected = reduce(image.cuda()).image, metrics.psnr(image, reduce(image).image).item()
        assert metrics.psnr(image.cuda(), result).item() > expected - 1
    assert_close(ColorLayout()(image.cuda()).cpu(), ColorLayout()(image), atol=1, rtol=0)
    x, truth = (one[:600].cuda() for one in moons)
    labels = cluster(x)
    assert metrics.nmi(labels, truth).item() == pytest.approx(1)
    for variant in "wu-chow", "halkidi":
        assert_close(metrics.cdbw(x, labels, variant).cpu(), metrics.cdbw(x.cpu(), labels.cpu(), variant))
    assert not gpu.unordered


@pytest.mark.parametrize(
    "make",
    [
        partial(GTM, (3, 3), epochs=3),
        partial(GHSOM, epochs=1),
        partial(DynamicSOM, 6, epochs=2),
        partial(SOM, 4, metric="learning", epochs=2),
    ],
    ids=["gtm", "ghsom", "dynamic", "learning"],
)
def test_the_surveys_maps_are_the_cpus(make, gpu, monkeypatch):
    monkeypatch.setattr("torchgeosom.geometry.learning._STEPS", 5)
    x, y = torch.randn(200, 3) + 4 * torch.randn(5, 3).repeat(40, 1), torch.arange(200) % 5
    som, expected = make().cuda().fit(x.cuda(), labels=y), make().fit(x, labels=y)
    assert som.quantization_error(x) == pytest.approx(expected.quantization_error(x), rel=0.02)
    assert perspective(som, steps=3).is_cuda
    assert som.partial_fit(x[:50]).weight.is_cuda
    assert not gpu.unordered


def test_a_run_on_a_gpu_is_logged_and_its_file_opens_without_one(moons, gpu, tmp_path):
    som = GeodesicSOM(2, vertices=60, epochs=1).cuda().fit(moons[0], callbacks=[TensorBoardLogger(tmp_path)])
    save(som, tmp_path / "map.pt")
    assert (load(tmp_path / "map.pt").predict(moons[0]) == som.predict(moons[0]).cpu()).float().mean() > 0.99


def test_the_verbs_take_the_gpu_by_default(shaded_balls, gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        write_image(shaded_balls(seed, size=12)[0], f"in/{seed}.png")
    np.save("rows.npy", torch.randn(30, 2).numpy())
    assert choose_device(None).type == "cuda"
    for line in (
        "segment in/0.png -k 2",
        "quantize in -k 8 -o out",
        "cluster in -k 2 --shape 2x2",
        "cluster rows.npy",
    ):
        assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0


def test_a_batch_of_images_is_quantized_as_each_would_be(gpu):
    batch = torch.randint(256, (3, 4, 9, 11), dtype=torch.uint8)
    batch[1, 3, :4], batch[2] = 0, batch[2] // 128
    for images in batch.cuda(), batch[:, :3].cuda():
        assert torch.equal(quantize(images, 9).image, torch.stack([quantize(one, 9).image for one in images]))


def test_a_gpu_that_torch_cannot_use_is_passed_over(monkeypatch, capsys):
    def too_old(*args, **kwargs):
        raise RuntimeError("no kernel image is available\nfor this device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", too_old)
    assert choose_device(None).type == "cpu"
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(ValueError, match="'cuda' cannot be used: no kernel image"):
        choose_device("cuda")


def test_an_infinity_stays_in_its_own_cell_and_column(gpu):
    values = torch.tensor([[1, 1], [torch.inf, 2], [2, -torch.inf], [3, 4], [torch.nan, 1]]).cuda()
    sums = ops.cell_sums(values, torch.tensor([0, 0, 1, 1, 2]).cuda(), 3).cpu()
    assert_close(sums, torch.tensor([[torch.inf, 3], [5, -torch.inf], [torch.nan, 1]]), equal_nan=True)


def test_a_float_image_that_fits_its_palette_is_unchanged_though_cuda_divides_by_multiplying(
    gpu, monkeypatch
):
    image, divide = torch.arange(256).view(1, 16, 16) / 255, torch.Tensor.__truediv__

    def as_cuda(tensor, divisor):
        return (
            tensor * (1 / divisor) if tensor.is_cuda and isinstance(divisor, int) else divide(tensor, divisor)
        )

    monkeypatch.setattr(torch.Tensor, "__truediv__", as_cuda)
    assert not torch.equal((torch.arange(256).cuda() / 255).cpu(), image.flatten())
    assert torch.equal(quantize(image.cuda()).image.cpu(), image)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_nan_with_its_sign_bit_set_is_missing_like_any_other(metric, gpu):
    x = torch.randn(300, 3)
    x[torch.arange(300) % 3 > 0, 1] = -torch.nan  # as NumPy's 0 / 0 gives
    assert x[1, 1].signbit()
    assert torch.equal(statistics.median(x.cuda()).cpu(), x.nanmedian(0).values)
    make = partial(SOM, 3, epochs=2, metric=metric, missing=True)
    assert_close(make().cuda().fit(x).weight.cpu(), make().fit(x).weight)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("tried to allocate"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
@pytest.mark.parametrize(
    "line",
    [
        "segment in/0.png -k 2",
        "quantize in -k 8 -o out",
        "quantize in -k 8 --shared -o out",
        "cluster rows.npy",
        "cluster in",
        "cluster in --method ovmmsom",
    ],
)
def test_a_command_that_fills_the_gpu_goes_on_with_the_cpu(line, error, shaded_balls, tmp_path, monkeypatch):
    def results(folder, options):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        for seed in range(3):
            write_image(shaded_balls(seed, size=12)[0], f"in/{seed}.png")
        np.save("rows.npy", np.random.default_rng(0).normal(size=(30, 2)))
        done = CliRunner().invoke(app, f"{line} {options}", catch_exceptions=False)
        assert done.exit_code == 0
        return done.output, {path: path.read_bytes() for path in Path().rglob("*.[pnc][nps][gyv]")}

    expected = results("cpu", "--device cpu")[1]
    with SimulatedCuda(), patch.object(KernelDispatch, "run", side_effect=error):
        output, files = results("gpu", "")
    assert "the GPU ran out of memory" in output
    assert files == expected


def test_a_command_does_not_hide_that_a_kernel_is_off(shaded_balls, tmp_path, monkeypatch):
    write_image(shaded_balls(size=12)[0], tmp_path / "a.png")
    monkeypatch.setattr(dispatch, "_reported", set())
    for module in cells, search:
        monkeypatch.setattr(module.KERNEL, "_kernels", {})
    broken = patch.object(KernelDispatch, "checked", side_effect=RuntimeError("no C compiler"))
    with SimulatedCuda(), broken, pytest.warns(dispatch.KernelWarning, match="no C compiler") as warned:
        done = CliRunner().invoke(app, ["quantize", str(tmp_path / "a.png"), "-k", "4"])
    assert (done.exit_code, len(warned)) == (0, 1)


def test_operators_that_synchronize_are_kept_out_of_cuda_graphs():
    for operator in torch.ops.torchgeosom.bmus, torch.ops.torchgeosom.layer_step:
        assert torch.Tag.cudagraph_unsafe in operator.default.tags

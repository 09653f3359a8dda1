"""The promises that every model keeps. A new model joins `MODELS`."""

import copy
import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from helpers import LargestTensor
from torchgeosom import (
    GHSOM,
    GTM,
    SOM,
    ColorQuantizer,
    DynamicSOM,
    EmbeddingSOM,
    GeodesicClustering,
    GeodesicGraph,
    GeodesicSOM,
    GrowingSOM,
    Map,
    MedianSOM,
    NeuralGas,
    SmoothParzen,
    geometry,
    lattice,
    load,
    rules,
    save,
)

pytestmark = pytest.mark.usefixtures("on_device")


def bell(x):
    return -(x - x.new_ones(1)).square().sum(1).log1p()


def from_parts(epochs=3, sigma=None, init="sample", seed=0):
    tree = lattice.Graph([[0, 1], [1, 2], [1, 3], [3, 4]])
    return Map(tree, geometry.Euclidean(), rules.Batch(epochs=epochs, sigma=sigma), init=init, seed=seed)


MAPS = {
    "som": partial(SOM, (2, 3), init="sample"),
    "som-online": partial(SOM, 5, mode="online", epochs=2, init="sample"),
    "som-manhattan": partial(SOM, (2, 3), metric="manhattan", topology="hex", init="sample"),
    "median": partial(MedianSOM, (2, 3), init="sample"),
    "median-l2": partial(MedianSOM, (3, 3), norm=2, init="sample"),
    "batch": partial(GeodesicSOM, 5, vertices=40),
    "batch-hex": partial(GeodesicSOM, (2, 3), topology="hex", vertices=40),
    "online": partial(GeodesicSOM, 5, mode="online", vertices=20, samples=200),
    "som-fair": partial(
        SOM, 5, mode="online", epochs=2, init="sample", frequency_sensitive=True, narrowing=True
    ),
    "online-fair": partial(GeodesicSOM, 4, mode="online", vertices=10, samples=200, frequency_sensitive=True),
    "rattray": partial(GeodesicSOM, 5, vertices=40, cost="rattray"),
    "diffusion": partial(GeodesicSOM, (2, 3), estimator="diffusion", vertices=60),
    "growing": partial(GrowingSOM, 6),
    "neural-gas": partial(NeuralGas, 6, epochs=8),
    "dynamic": partial(DynamicSOM, 6, epochs=6),
    "dynamic-hebbian": partial(DynamicSOM, 6, "hebbian", epochs=6),
    "gtm": partial(GTM, (2, 3), init="sample", epochs=3),
    "sphere": partial(SOM, lattice.Sphere(12), init="sample", epochs=4),
    "parts": partial(from_parts),
}
SEEDED = MAPS | {
    "ghsom": partial(GHSOM, tau2=0.05),
    "embedding": partial(EmbeddingSOM, 12, steps=8),
    "parzen": partial(SmoothParzen, 12),
    "parzen-hard": partial(SmoothParzen, 12, fuzziness=1),
}
MODELS = SEEDED | {"graph": partial(GeodesicGraph, bell), "clustering": GeodesicClustering}
MODULES = MODELS | {"quantizer": partial(ColorQuantizer, 5)}  # which takes images, and not rows

every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
every_module = pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
every_seeded = pytest.mark.parametrize("make", SEEDED.values(), ids=SEEDED)
every_map = pytest.mark.parametrize("make", MAPS.values(), ids=MAPS)


def given(model, x):
    """`x` in the form that the model takes."""
    return x.abs().byte().T[:, None] if isinstance(model, ColorQuantizer) else x


def fit(model, x):
    return model.fit(given(model, x))


def answer(model, x):
    if isinstance(model, ColorQuantizer):
        return model(given(model, x)).indices
    if isinstance(model, GeodesicGraph):
        return model.log_distance(x, [0.5] * x.shape[-1])
    return model.log_prob(x) if isinstance(model, SmoothParzen) else model.predict(x)


def assert_same_state(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


@pytest.fixture
def x():
    """Whole numbers, so that every dtype holds the same data."""
    return (torch.randn(150, 3) * 20 + 60 * torch.randint(3, (150, 1))).round()


@every_module
def test_state_is_buffers(make, x):
    model = make()
    assert fit(model, x) is model
    assert not list(model.parameters())
    buffers, state = dict(model.named_buffers()), model.state_dict()
    assert {name for name in state if not name.endswith("header")} == buffers.keys()
    assert all(value is buffers[name] for name, value in model.named_buffers())  # saving changed nothing


@every_module
def test_saved_state_loads_into_a_fresh_module(make, x):
    model, file = fit(make(), x), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh = make()
    fresh.load_state_dict(torch.load(file, weights_only=True), strict=True)
    assert_same_state(fresh, model)
    assert torch.equal(answer(fresh, x), answer(model, x))


@every_module
def test_a_file_holds_the_settings_too(make, x, tmp_path):
    save(model := fit(make(), x), tmp_path / "model.pt")
    function = {"log_density": bell} if isinstance(model, GeodesicGraph) else {}
    assert_same_state(load(tmp_path / "model.pt", **function).to(x.device), model)


@every_module
def test_loading_replaces_an_earlier_fit(make, x):
    model, other = fit(make(), x), fit(make(), -x[:50, :2])
    answer(other, x[:, :2])
    other.load_state_dict(model.state_dict())
    assert torch.equal(answer(other, x), answer(model, x))


@every_module
def test_copies_are_whole_and_independent(make, x):
    model, file = fit(make(), x), io.BytesIO()
    expected = answer(model, x)
    torch.save(model, file)
    file.seek(0)
    copies = copy.deepcopy(model), torch.load(file, weights_only=False)
    fit(model, -x)
    for clone in copies:
        assert torch.equal(answer(clone.to(x.device), x), expected)


@every_module
def test_casts_and_moves(make, x):
    model = fit(make(), x)
    expected = answer(model, x)
    assert torch.equal(answer(model.half(), x), expected)
    assert_close(answer(model.double(), x), expected, check_dtype=False, rtol=1e-3, atol=1e-3)
    assert {b.dtype for b in model.buffers()} <= {torch.float64, torch.int64, torch.uint8, torch.bool}
    assert {b.device.type for b in model.to("meta").buffers()} == {"meta"}


@every_module
def test_work_stays_on_the_modules_device(make, x):
    """Under a default device of meta, a tensor made without `device=` fails as it would beside CUDA data."""
    model = make()
    with torch.device("meta"):
        got = answer(fit(model, x), x)
    assert torch.equal(got, answer(fit(make(), x), x))


def memory_map(x, folder):
    np.save(folder / "x.npy", x.numpy())
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "list": lambda x, _: x.tolist(),
    "reversed": lambda x, _: x.flip(0).numpy()[::-1],
    "fortran": lambda x, _: np.asfortranarray(x.numpy()),
    "big-endian": lambda x, _: x.numpy().astype(">f8"),
    "objects": lambda x, _: x.numpy().astype(object),
    "memory-map": memory_map,
    "int64": lambda x, _: x.long(),
    "half": lambda x, _: x.half(),
    "bfloat16": lambda x, _: x.bfloat16(),
    "with-gradient": lambda x, _: x.clone().requires_grad_(),
}


@every_model
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_the_data_gives_the_same_model(make, form, x, tmp_path):
    assert_same_state(make().fit(form(x, tmp_path)), make().fit(x))


@every_module
def test_autocast_changes_nothing(make, x):
    plain = fit(make(), x)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        model = fit(make(), x)
        got = answer(model, x)
    assert_same_state(model, plain)
    assert torch.equal(got, answer(plain, x))


@every_seeded
def test_quick_matrix_products_do_not_reach_the_answers(make):
    x = torch.randn(5000, 3) + 10 * torch.randint(3, (5000, 1))
    model = make().fit(x)
    expected = answer(model, x)
    torch.set_float32_matmul_precision("medium")
    try:
        got = answer(model, x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert ((got - expected).abs() > 0.01).sum() <= 2  # near-ties


@every_module
def test_leaves_the_process_and_the_data_alone(make, x):
    def flags():
        precision = torch.get_float32_matmul_precision()
        return torch.get_default_dtype(), torch.get_num_threads(), precision, torch.is_grad_enabled()

    before, rng, original = flags(), torch.get_rng_state(), x.clone()
    model = fit(make(), x)
    answer(model, x)
    for buffer in model.buffers():
        buffer.zero_()  # which would show in x, were it aliased
    assert flags() == before
    assert torch.equal(torch.get_rng_state(), rng)
    assert torch.equal(x, original)


@every_seeded
def test_the_seed_decides(make, x):
    model = make(seed=3).fit(x)
    assert_same_state(make(seed=3).fit(-x).fit(x), model)
    assert not torch.equal(answer(make(seed=4).fit(x), x), answer(model, x))


@every_seeded
def test_no_table_of_rows_by_units_is_whole(make, device):
    if device.type != "cpu":
        pytest.skip("all of these rows are one chunk on a GPU")
    x = torch.randn(400_000 if make is not MAPS["median-l2"] else 50_000, 8)  # whose cells cost their square
    with LargestTensor() as largest:
        answer((make(epochs=2) if make in MAPS.values() else make()).fit(x), x)
    assert largest.numel < 2_000_000


@every_model
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_value_is_named_and_the_fit_is_kept(make, bad, x):
    model = make().fit(x)
    before = copy.deepcopy(model)
    x[41, 2] = bad
    for use in model.fit, partial(answer, model):
        with pytest.raises(ValueError, match=rf"got {bad} in row 41"):
            use(x)
    assert_same_state(model, before)


@every_model
def test_bad_shapes_and_types_are_refused(make, x):
    with pytest.raises(RuntimeError, match="not fitted"):
        answer(make(), x)
    for bad in x[:, 0], x[:0]:
        with pytest.raises(ValueError, match=r"shape \(N, D\).*got"):
            make().fit(bad)
    for bad in [["a", "b"]], x * 1j:
        with pytest.raises(TypeError, match="real numbers"):
            make().fit(bad)
    with pytest.raises(ValueError, match=r"\(\*, 3\).*got \(150, 2\)"):
        answer(make().fit(x), x[:, :2])


@every_seeded
@pytest.mark.parametrize("weight", [[1.0] * 3, [-1.0] + [1.0] * 149, [0.0] * 150, [torch.nan] * 150])
def test_bad_weights_are_refused(make, weight, x):
    with pytest.raises(ValueError, match="sample_weight must"):
        make().fit(x, sample_weight=weight)


@every_seeded
def test_rows_of_no_weight_do_not_count(make, x):
    weight = torch.ones(150)
    padded = make().fit(torch.cat([x, x + 999]), sample_weight=torch.cat([weight, 0 * weight]))
    assert_close(padded.state_dict(), make().fit(x, sample_weight=weight).state_dict(), rtol=1e-12, atol=0)


DEGENERATE = {
    "one row": lambda: torch.ones(1, 3),
    "equal rows": lambda: torch.full((40, 3), 7.0),
    "zeros": lambda: torch.zeros(40, 2),
    "two values": lambda: torch.tensor([[0.0, 0], [1, 1]]).repeat(30, 1),
    "one feature": lambda: torch.randn(60, 1),
    "wide": lambda: torch.randn(5, 50).index_fill(1, torch.tensor(3), 2),
    "an outlier": lambda: torch.cat([torch.randn(60, 2), torch.full((1, 2), 1e9)]),
    "huge": lambda: torch.randn(60, 2) * 1e30,
    "minute": lambda: torch.randn(60, 2) * 1e-30,
}


@every_model
@pytest.mark.parametrize("case", DEGENERATE.values(), ids=DEGENERATE)
def test_degenerate_data_gives_no_nan(make, case):
    x = case()
    model = make().fit(x)
    assert not any(buffer.isnan().any() for buffer in model.buffers())
    assert answer(model, x).isfinite().all()


@every_map
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-20, 0), (2.0**20, 0), (1, 1e4), (1, 1e11)])
def test_bmus_ignore_scale_and_offset(make, scale, offset, x):
    x = x + torch.randint(64, x.shape) / 64  # whole numbers have ties, which rounding breaks either way
    moved = x.double() * scale + offset
    assert (make().fit_predict(moved) == make().fit_predict(x)).float().mean() > 0.97


@every_map
def test_one_search_serves_predict_and_forward(make, x):
    som = make()
    labels = som.fit_predict(x)
    shaped = x.view(10, 15, 3).requires_grad_()
    quantized, index = som(shaped)
    assert labels.dtype == torch.int64
    assert torch.equal(index.flatten(), labels)
    assert torch.equal(quantized, som.weight[index])
    assert torch.equal(torch.autograd.grad(quantized, shaped, shaped)[0], shaped)
    assert som.predict(x[:0]).shape == (0,)


@every_map
def test_a_given_start_is_kept_and_ties_go_to_the_lowest_unit(make, x):
    start = x[:1].repeat(len(make().fit(x).lattice), 1)
    som = make(init=torch.nn.Parameter(start), epochs=0).fit(x)
    assert torch.equal(som.weight, start)
    assert som.weight.data_ptr() != start.data_ptr()
    assert not list(som.parameters())
    assert not som.predict(x).any()


@every_map
def test_a_paused_run_resumes_from_its_file(make, x, tmp_path):
    unending = {"tolerance": 0} if make.func in (GrowingSOM, GTM) else {"sigma": (1.5, 0.5)}
    whole = make(epochs=4, **unending, seed=None).fit(x, until=2)
    save(whole, tmp_path / "map.pt")
    loaded = load(tmp_path / "map.pt").to(x.device)
    assert repr(loaded.settings()) == repr(whole.settings())
    straight = make(epochs=4, **unending, seed=int(whole.run_seed)).fit(x)
    assert torch.equal(loaded.resume(x).weight, straight.weight)
    assert torch.equal(loaded.resume(-x).weight, straight.weight)  # no epoch is left


@every_map
def test_a_loader_gives_the_same_map(make, x):
    som, loader = make(), DataLoader(TensorDataset(x, x[:, 0]), batch_size=32)
    if make.func is GrowingSOM or (
        make.func is SOM and isinstance(som.rule, rules.Online)
    ):  # they shuffle in another way
        assert som.fit(loader).quantization_error(x) < 1.2 * make().fit(x).quantization_error(x)
    else:
        assert_close(som.fit(loader).weight, make().fit(x).weight)
    assert torch.equal(som.predict(loader), som.predict(x))


@every_map
def test_the_readings_of_a_map_agree(make, x):
    som = make().fit(x)
    table, best, bmus = som.distances(x), som.best_units(x, 3), som.predict(x)
    assert torch.equal(best[:, 0], bmus)
    assert_close(table.gather(1, best), table.sort(1).values[:, :3])
    assert torch.equal(som.hits(x), bmus.bincount(minlength=len(som.weight)))
    assert torch.equal((som.coordinates(x) * torch.tensor([som.lattice.shape[1], 1])).sum(1), bmus)
    assert_close(som.soft_assign(x).sum(1), torch.ones(len(x)))
    apart = som.lattice.distances(best[:, 0]).gather(1, best[:, 1:2]) > 1.01
    assert som.topographic_error(x) == pytest.approx(apart.float().mean().item())
    error = torch.linalg.vector_norm(
        x - som.weight[bmus], 1 if isinstance(som.geometry, geometry.Manhattan) else 2, 1
    ).mean()
    assert som.quantization_error(x) == pytest.approx(error.item())
    assert som.u_matrix().shape == som.lattice.shape


def test_import_loads_torch_and_little_else():
    heavy = [
        "kornia",
        "matplotlib",
        "PIL",
        "scipy",
        "sklearn",
        "tensorboard",
        "torch._dynamo",
        "triton",
        "typer",
    ]
    code = f"import sys; from torchgeosom import *; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_commands_help_needs_no_torch():
    code = "import sys, torchgeosom.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    "make", [*MAPS.values(), GHSOM, SEEDED["embedding"]], ids=[*MAPS, "ghsom", "embedding"]
)
def test_every_map_learns_a_stream_and_continues_it_from_its_file(make, x, tmp_path):
    som = make()
    for batch in x[:120].split(40):
        som.partial_fit(batch)
    save(som, tmp_path / "map.pt")
    assert_same_state(load(tmp_path / "map.pt").to(x.device).partial_fit(x[120:]), som.partial_fit(x[120:]))
    assert not any(buffer.is_inference() for buffer in som.buffers())
    assert som.quantization_error(x) < 0.9 * (x - x.mean(0)).norm(dim=1).mean()
    assert make().fit(x).partial_fit(x[:1]).quantization_error(x) < 1.5 * make().fit(x).quantization_error(x)

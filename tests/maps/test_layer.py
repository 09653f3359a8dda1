import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torchgeosom import SOMLayer, lattice, load, save

pytestmark = pytest.mark.usefixtures("on_device")
both_kinds = pytest.mark.parametrize("learnable", [False, True])


def trained(steps=5, **settings):
    layer = SOMLayer((3, 4), 5, **settings)
    for _ in range(steps):
        layer(torch.randn(40, 5))
    return layer


def assert_same_state(a, b, tolerance=0):
    assert_close(a.state_dict(), b.state_dict(), rtol=tolerance, atol=tolerance)


def test_steps_equal_a_plain_reference():
    layer = SOMLayer((3, 4), 5, sigma=(2, 0.5), anneal_steps=4, decay=0.9).double()
    layer(torch.randn(30, 5).double())
    places = np.array([divmod(unit, 4) for unit in range(12)])
    mass = layer.mass.numpy().copy()
    sums = layer.weight.numpy() * mass
    for step in range(1, 7):
        x = torch.randn(30, 5).double()
        units = sums / mass
        bmus = cdist(x.numpy(), units).argmin(1)
        quantized, index, loss = layer(x)
        assert index.tolist() == bmus.tolist()
        assert np.allclose(quantized.numpy(), units[bmus])
        assert loss.item() == pytest.approx(0.25 * np.mean((x.numpy() - units[bmus]) ** 2))
        sigma = 2 * 0.25 ** min(step / 4, 1)
        h = np.exp(-cdist(places, places[bmus], "sqeuclidean") / (2 * sigma**2))
        sums, mass = 0.9 * sums + h @ x.numpy(), 0.9 * mass + h.sum(1, keepdims=True)
        assert np.allclose(layer.weight.numpy(), sums / mass)


@given(sizes=st.lists(st.integers(0, 3), max_size=3), data=st.data())
def test_any_shape_and_channel_axis_decodes_to_what_was_returned(sizes, data):
    axis = data.draw(st.integers(-len(sizes) - 1, len(sizes)))
    layer, z = trained(channel_dim=-1).eval(), torch.randn(*sizes, 5)
    layer.channel_dim = axis
    quantized, index, loss = layer(z.movedim(-1, axis))
    assert index.shape == tuple(sizes)
    assert torch.equal(index, layer.predict(z))
    assert torch.equal(layer.decode(index), quantized)
    assert loss.isfinite()


def test_the_gradient_passes_straight_through_and_the_loss_commits():
    layer, z = trained(commitment=0.5), torch.randn(6, 5, requires_grad=True)
    quantized, _, loss = layer(z)
    upstream = torch.randn(6, 5)
    (gradient,) = torch.autograd.grad((quantized * upstream).sum() + loss, z)
    assert_close(gradient, upstream + (z - quantized) / 30)


def test_eval_freezes_it():
    layer = trained().eval()
    before = copy.deepcopy(layer)
    layer(torch.randn(40, 5))
    assert_same_state(layer, before)


@pytest.mark.parametrize("rows", [1, 3, 500])
def test_it_starts_at_the_first_batch_and_comes_to_use_every_unit(rows):
    layer = SOMLayer((6, 6), 3, anneal_steps=50)
    assert layer(1000 + 0.01 * torch.randn(rows, 3)).loss < 10
    for _ in range(150):
        layer(1000 + torch.randn(200, 3))
    x = 1000 + torch.randn(2000, 3)
    assert layer.usage() == layer.usage(layer.predict(x)) == 1
    assert 30 < layer.perplexity() <= 36


def test_it_orders_a_plane_and_follows_a_drift():
    layer = SOMLayer((8, 8), 2)
    for _ in range(220):
        layer(torch.rand(300, 2))
    assert layer.topographic_error(torch.rand(2000, 2), diagonal=True) < 0.05
    for step in range(300):
        layer(torch.rand(300, 2) + min(step / 50, 3))
    x = torch.rand(2000, 2) + 3
    assert layer.usage(layer.predict(x)) == 1
    assert layer.quantization_error(x) < 0.07  # 64 equal squares have 0.048


def test_usage_and_perplexity_of_given_indices():
    index = torch.tensor([0, 0, 3, 3, 5, 5, -1])
    assert trained().usage(index).item() == pytest.approx(3 / 12)
    assert trained().perplexity(index).item() == pytest.approx(3)


@both_kinds
def test_padding_counts_for_nothing(learnable):
    padded, plain = (SOMLayer((3, 4), 5, learnable=learnable) for _ in range(2))
    for _ in range(3):
        z, mask = torch.randn(4, 9, 5), torch.rand(4, 9) < 0.6
        z = z.where(mask[..., None], torch.nan).requires_grad_()
        quantized, index, loss = padded(z, mask)
        expected = plain(z[mask])
        assert_close((quantized[mask], index[mask], loss), tuple(expected))
        assert (index[~mask] == -1).all()
        assert not quantized[~mask].any()
        assert torch.autograd.grad(quantized.sum() + loss, z)[0].isfinite().all()
    assert_same_state(padded, plain, 1e-6)
    assert padded(z, torch.zeros_like(mask)).loss == 0
    assert_same_state(padded, plain, 1e-6)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("steps", [0, 3])
def test_rows_that_are_not_finite_move_no_unit(value, steps):
    layer = trained(steps)
    clean, z = copy.deepcopy(layer), torch.randn(40, 5)
    assert not layer(torch.full_like(z, value)).loss.isfinite()
    assert_same_state(layer, clean)
    z[:7, 2] = value
    assert layer(z).index.tolist() == [-1] * 7 + clean(z[7:]).index.tolist()
    assert_same_state(layer, clean, 1e-6)


@both_kinds
def test_it_resumes_exactly(learnable, tmp_path):
    layer, file = trained(learnable=learnable), io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    resumed = SOMLayer((3, 4), 5, learnable=learnable)
    resumed.load_state_dict(torch.load(file))
    save(layer, tmp_path / "layer.pt")
    loaded = load(tmp_path / "layer.pt").to(layer.device)
    for z in torch.randn(20, 30, 5):
        for other in layer, resumed, loaded:
            other(z)
    assert_same_state(resumed, layer)
    assert_same_state(loaded, layer)
    with pytest.raises(RuntimeError, match="dim=4"):
        SOMLayer((3, 4), 4).load_state_dict(layer.state_dict())


class Network(nn.Module):
    def __init__(self, reentrant=None, **settings):
        super().__init__()
        torch.manual_seed(1)
        self.encoder, self.layer, self.decoder = (
            nn.Linear(4, 5),
            SOMLayer((3, 4), 5, **settings),
            nn.Linear(5, 4),
        )
        self.reentrant = reentrant

    def loss(self, x):
        quantized, _, loss = self.layer(self.encoder(x))
        return (self.decoder(quantized) - x).square().mean() + loss

    def forward(self, x):
        return (
            self.loss(x) if self.reentrant is None else checkpoint(self.loss, x, use_reentrant=self.reentrant)
        )


def train(network, call=None):
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    torch.manual_seed(2)
    for _ in range(3):
        optimizer.zero_grad()
        sum(
            (network if call is None else call)(torch.randn(50, 4).requires_grad_()) for _ in range(2)
        ).backward()
        optimizer.step()
    assert network.layer.steps == 6
    return network


@both_kinds
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_activation_checkpointing_changes_nothing(reentrant, learnable, metric):
    settings = {"learnable": learnable, "metric": metric}
    assert_same_state(train(Network(reentrant, **settings)), train(Network(**settings)), 1e-6)


@both_kinds
@pytest.mark.parametrize("checkpointed", [None, "inside", "outside"])
def test_training_compiles_into_one_graph(learnable, checkpointed, simulated):
    if simulated:
        pytest.skip("the stand-in for a GPU cannot be traced")
    torch.compiler.reset()
    network = copy.deepcopy(Network(False if checkpointed == "inside" else None, learnable=learnable))
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    outside = checkpointed == "outside"
    train(network, (lambda x: checkpoint(compiled, x, use_reentrant=False)) if outside else compiled)
    assert_same_state(network, train(Network(learnable=learnable)), 1e-5)
    x = torch.randn(7, 4)
    assert_close(compiled.eval()(x), network(x))


@pytest.mark.parametrize("compiled", [False, True])
def test_under_autocast_and_half_the_codebook_stays_float32(compiled, simulated):
    layer, z = trained(), torch.randn(40, 5).bfloat16()
    plain, call = copy.deepcopy(layer), layer.bfloat16()
    if compiled and not simulated:
        call = torch.compile(layer, backend="aot_eager", fullgraph=True)
    with torch.autocast(z.device.type, dtype=torch.bfloat16):
        quantized, index, loss = call(z)
    assert (quantized.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(index, plain(z.float()).index)
    assert_same_state(layer, plain)


def test_a_learnable_codebook_has_the_gradient_of_som_vaes_loss():
    layer, z = trained(learnable=True, neighbor_weight=0.9), torch.randn(20, 5)
    assert [name for name, _ in layer.named_parameters()] == ["weight"]
    before = layer.weight.detach().clone().requires_grad_()
    _, index, loss = layer(z)
    assert torch.equal(layer.weight, before)
    total = 0
    for row, bmu in zip(z, index.tolist(), strict=True):
        for unit in range(12):
            steps = abs(unit // 4 - bmu // 4) + abs(unit % 4 - bmu % 4)
            total += {0: 1, 1: 0.9}.get(steps, 0) * (before[unit] - row).square().sum()
    assert_close(torch.autograd.grad(loss, layer.weight), torch.autograd.grad(total / z.numel(), before))
    for method in layer.distances, layer.soft_assign:
        assert torch.autograd.grad(method(z)[:, 0].sum(), layer.weight)[0].any()


def test_cosine_codes_on_a_sphere_lattice_have_length_one():
    layer = SOMLayer(lattice.Sphere(42), 3, metric="cosine", anneal_steps=40)
    for _ in range(60):
        quantized = layer(5 * torch.randn(300, 3)).quantized
    assert_close(quantized.norm(dim=1), torch.ones(300))
    assert layer.topographic_error(torch.randn(1000, 3)) < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SOMLayer(4, 3)(torch.randn(3, 4)), "3 channels at channel_dim=-1"),
        (lambda: SOMLayer(4, 3, 2)(torch.randn(3, 3)), "3 channels at channel_dim=2"),
        (lambda: SOMLayer(4, 3)(torch.ones(2, 3).long()), "floating-point"),
        (lambda: SOMLayer(4, 3)(torch.randn(2, 3), torch.ones(2)), "mask must be bool"),
        (lambda: SOMLayer(4, 3, metric="manhattan"), "centre is a mean"),
        (lambda: SOMLayer(4, 3, decay=2), "decay"),
        (lambda: SOMLayer(4, 0), "dim"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torchgeosom import ResidualSOMLayer, load, save

pytestmark = pytest.mark.usefixtures("on_device")


def trained(steps=5, **settings):
    layer = ResidualSOMLayer((3, 3), 6, **{"stages": 3} | settings)
    for _ in range(steps):
        layer(torch.randn(60, 6))
    return layer


@pytest.mark.parametrize("groups", [1, 2])
def test_it_equals_greedy_quantization_with_the_given_codebooks(groups):
    books, z = torch.randn(groups * 3, 9, 6 // groups), torch.randn(40, 6, requires_grad=True)
    layer = ResidualSOMLayer((3, 3), 6, stages=3, groups=groups, init=books)
    quantized, index, loss = layer(z)
    left, expected, losses = list(z.chunk(groups, 1)), [], []
    for number, book in enumerate(books):
        expected.append(torch.cdist(left[number // 3], book).argmin(1))
        left[number // 3] = left[number // 3] - book[expected[-1]]
        losses.append(0.25 * left[number // 3].square().mean())
    assert index.shape == ((40, 3) if groups == 1 else (40, 2, 3))
    assert torch.equal(index.flatten(1), torch.stack(expected, 1))
    assert_close((quantized, loss), (z - torch.cat(left, 1), sum(losses) / len(books)))
    assert_close(
        torch.autograd.grad(quantized.sum() + loss, z),
        torch.autograd.grad(z.sum() + sum(losses) / len(books), z),
    )


@pytest.mark.parametrize(
    "settings", [{}, {"groups": 3}, {"code_dim": 4, "groups": 2}, {"stages": 1, "metric": "cosine"}]
)
def test_it_decodes_what_it_returned_and_resumes_from_a_file(settings, tmp_path):
    layer, z = trained(**settings), torch.randn(2, 6, 5, 4)
    layer.channel_dim = 1
    save(layer, tmp_path / "layer.pt")
    assert_close(load(tmp_path / "layer.pt").to(z.device)(z), layer(z))
    quantized, index, _ = layer.eval()(z)
    assert_close(layer.decode(index), quantized)


def test_each_stage_lowers_the_error():
    layer, z = trained(60).eval(), torch.randn(500, 6)
    errors = [(layer.decode(layer(z).index[..., :n]) - z).square().mean() for n in (1, 2, 3)]
    assert errors[2] < 0.8 * errors[1] < 0.64 * errors[0]


def test_dropout_keeps_leading_stages_for_each_item_and_only_in_training():
    layer, z = trained(dropout=0.6), torch.randn(1000, 2, 6)
    before = copy.deepcopy(layer)
    quantized, index, _ = layer(z)
    kept = (index >= 0).sum(2)
    assert torch.equal(index >= 0, torch.arange(3) < kept[:, :1, None].expand(-1, 2, 1))
    assert [(kept == n).float().mean().item() for n in (1, 2, 3)] == pytest.approx([0.2, 0.2, 0.6], abs=0.05)
    assert_close(before.decode(index), quantized)
    assert (layer.eval()(z).index >= 0).all()


def test_padding_stays_zero_and_spoils_no_gradient():
    layer, mask = trained(code_dim=2), torch.rand(30) < 0.6
    quantized, index, loss = layer(torch.randn(30, 6).where(mask[:, None], torch.nan), mask)
    assert not quantized[~mask].any()
    assert (index[~mask] == -1).all()
    for gradient in torch.autograd.grad(quantized.sum() + loss, list(layer.parameters())):
        assert gradient.isfinite().all()
        assert gradient.any()


def test_it_compiles_and_is_checkpointed(simulated):
    layer, z = trained(stages=2, code_dim=4, dropout=0.5), torch.randn(50, 6, requires_grad=True)
    calls = [lambda made: made(z), lambda made: checkpoint(made, z, use_reentrant=False)]
    if not simulated:
        calls.append(lambda made: torch.compile(made, backend="aot_eager", fullgraph=True)(z))
    results = []
    for call in calls:
        torch.manual_seed(0)
        quantized, _, loss = call(made := copy.deepcopy(layer))
        results.append((torch.autograd.grad(quantized.square().sum() + loss, z), made.state_dict()))
        assert_close(results[-1], results[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ResidualSOMLayer(4, 6, groups=4), "groups must divide"),
        (lambda: ResidualSOMLayer(4, 6, stages=0), "stages"),
        (lambda: ResidualSOMLayer(4, 6, metric="cosine"), "Euclidean"),
        (lambda: ResidualSOMLayer(4, 6, init=torch.randn(3, 4, 6)), "4 codebooks"),
        (lambda: ResidualSOMLayer(4, 6)(torch.randn(3, 5)), "6 channels"),
        (lambda: ResidualSOMLayer(4, 6).decode(torch.zeros(3, 5).long()), "1 to 4 stages"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import copy
from pathlib import Path

import pytest
import torch
import torch.utils.serialization
from torch import nn
from torch.testing import assert_close

import torchgeosom
from torchgeosom import (
    SOM,
    Checkpoint,
    ColorQuantizer,
    GeodesicGraph,
    GeodesicSOM,
    GrowingSOM,
    SOMLayer,
    load,
    quantize,
    save,
)
from torchgeosom.maps import Map
from torchgeosom.saving import Model
from torchgeosom.saving.formats import FORMAT

SAVED = sorted((Path(__file__).parent / "saved").glob("*-*.pt"))
ANSWERS = torch.load(SAVED[0].with_name("answers.pt"), weights_only=True)  # rows, and what each model gave


def test_a_small_file_that_stands_for_a_huge_model_is_refused(tmp_path):
    state = SOM(3).fit(torch.randn(9, 2)).state_dict()
    torch.save(state | {"weight": torch.zeros(1, 1).expand(3, 10**10)}, tmp_path / "wide.pt")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "wide.pt")
    with pytest.raises(ValueError, match="units at most"):
        SOM((10_000, 10_000))


def answer(model, x):
    if isinstance(model, torchgeosom.EmbeddingSOM):
        return model.positions(x)
    if isinstance(model, Map):
        assert model.classify(x).unique().tolist() == [0, 1]
        return model.distances(x)
    if isinstance(model, torchgeosom.ResidualSOMLayer):
        return model.eval()(x).quantized
    if isinstance(model, SOMLayer):
        return torch.cat([copy.deepcopy(model).train()(x).quantized, model.mass.expand(-1, 2)])
    if isinstance(model, ColorQuantizer):
        return model(x.view(3, 5, 8)).indices
    return model.distance(x, x[0]) if isinstance(model, GeodesicGraph) else model(x)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_model_of_any_released_format_opens_whole_and_saves_again(path, tmp_path):
    model = load(path)
    save(model, tmp_path / "again.pt")
    again = load(tmp_path / "again.pt")
    assert (repr(again), again.format) == (repr(model), FORMAT)
    for opened in model, again:
        assert_close(answer(opened, ANSWERS["x"]), ANSWERS[path.stem], rtol=5e-3, atol=1e-5)
    kept = again.state_dict().values()
    for name, value in torch.load(path, weights_only=True).items():
        assert name.endswith(("format", "header")) or any(torch.equal(value, other) for other in kept)


def test_each_public_model_has_a_file_of_this_format():
    public = [getattr(torchgeosom, name) for name in torchgeosom.__all__]
    models = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Model)}
    assert {type(load(path)) for path in SAVED if path.stem.endswith(f"-{FORMAT}")} == models


@pytest.mark.parametrize("name", ["geodesic-2", "median-2", "clustering-2"])
def test_a_format_2_state_loads_inside_a_network(name):
    path = SAVED[0].with_name(f"{name}.pt")
    model = load(path)
    network = nn.Sequential(nn.Identity(), type(model)(**model.settings()))
    network.load_state_dict({f"1.{key}": value for key, value in torch.load(path, weights_only=True).items()})
    assert_close(answer(network[1], ANSWERS["x"]), ANSWERS[name], rtol=5e-3, atol=1e-5)


def test_a_graph_on_a_function_says_how_to_load_it(tmp_path):
    save(GeodesicGraph(lambda x: x[:, 0]).fit(torch.rand(9, 2)), tmp_path / "graph.pt")
    with pytest.raises(ValueError, match="pass log_density= to load"):
        load(tmp_path / "graph.pt")


def test_one_changed_bit_is_noticed(tmp_path):
    save(som := SOM(4).fit(torch.rand(50, 2)), path := tmp_path / "map.pt")
    whole = path.read_bytes()
    for place in whole.index(som.weight.numpy().tobytes()), whole.rindex(b"archive/data/2") - 8:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)


def test_a_file_without_checksums_opens(tmp_path):
    som = SOM(4).fit(torch.rand(50, 2))
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        save(som, tmp_path / "map.pt")
    assert torch.equal(load(tmp_path / "map.pt").weight, som.weight)


@pytest.mark.parametrize("weight", [torch.zeros(4), torch.zeros(5, 2), torch.full((4, 2), torch.nan), None])
def test_units_that_cannot_be_the_maps_are_refused(weight, tmp_path):
    torch.save(SOM(4).fit(torch.rand(50, 2)).state_dict() | {"weight": weight}, tmp_path / "map.pt")
    with pytest.raises(ValueError, match="cannot load"):
        load(tmp_path / "map.pt")


def test_a_state_of_another_cost_or_metric_is_refused():
    for fresh, name in (GeodesicSOM(4), "geodesic-2"), (GrowingSOM(metric="cosine"), "growing-2"):
        with pytest.raises(RuntimeError, match="the saved one has"):
            fresh.load_state_dict(torch.load(SAVED[0].with_name(f"{name}.pt"), weights_only=True))


def test_a_palettes_checkpoint_opens(tmp_path):
    quantize(torch.rand(3, 9, 9), 8, callbacks=[Checkpoint(tmp_path / "map.pt")])
    assert load(tmp_path / "map.pt").weight.shape == (8, 3)


@pytest.mark.parametrize("version", [1, 99])
def test_an_unknown_format_is_refused(version):
    state = SOM(4).fit(torch.rand(50, 2)).state_dict()
    with pytest.raises(RuntimeError, match=f"format {version}"):
        SOM(4).load_state_dict(state | {"format": torch.tensor(version)})


def test_files_that_do_not_fit_are_refused(tmp_path):
    som, path = SOM((2, 3)).fit(torch.randn(20, 2)), tmp_path / "map.pt"
    for other in SOM((3, 2)), SOM((2, 3), metric="cosine"):
        with pytest.raises(RuntimeError, match="the saved one has"):
            other.load_state_dict(som.state_dict())
    save(som, path)
    with pytest.raises(FileExistsError):
        save(som, path)
    path.write_bytes(path.read_bytes()[:500])
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    torch.save(som, tmp_path / "pickled.pt")
    for file in tmp_path.iterdir():
        with pytest.raises(ValueError, match="damaged, or is not"):
            load(file)


def test_a_format_2_checkpoint_of_quantize_opens_as_a_chain():
    path = SAVED[0].with_name("checkpoint_of_quantize_2.pt")
    assert torch.equal(load(path).weight, torch.load(path, weights_only=True)["weight"])

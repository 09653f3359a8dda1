from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torchgeosom import SOM, load, save
from torchgeosom.state import FORMAT

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("kind", ["som", "geodesic", "median"])
def test_a_map_saved_in_a_released_format_opens(kind, version):
    """`answers.pt` holds rows, and the distances that each map gave for them when it was saved."""
    som, answers = load(SAVED / f"{kind}-{version}.pt"), torch.load(SAVED / "answers.pt", weights_only=True)
    assert_close(som.distances(answers["x"]), answers[f"{kind}-{version}"], rtol=5e-3, atol=1e-5)
    assert som.classify(answers["x"]).unique().tolist() == [0, 1]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_so_do_the_other_models(version):
    answers = torch.load(SAVED / "answers.pt", weights_only=True)
    clustering, quantizer = (load(SAVED / f"{kind}-{version}.pt") for kind in ("clustering", "quantizer"))
    assert torch.equal(clustering(answers["x"]), answers[f"clustering-{version}"])
    assert torch.equal(quantizer(answers["x"].view(3, 5, 8)).indices, answers[f"quantizer-{version}"])


def test_a_later_format_is_refused():
    state = SOM(4).fit(torch.rand(50, 2)).state_dict()
    with pytest.raises(RuntimeError, match="format 99"):
        SOM(4).load_state_dict(state | {"format": torch.tensor(99)})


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

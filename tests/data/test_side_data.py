import pytest
import torch
from torch.utils.data import DataLoader

from helpers import checking_map, side_of
from torchgeosom import load, save

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("weighted", [False, True])
def test_side_data_stays_with_its_rows_through_sampling(weighted):
    x, weight = torch.arange(3000.0)[:, None], torch.rand(3000) * (torch.arange(3000) % 3)
    som = checking_map().fit(x, sample_weight=weight if weighted else None, side_data=side_of(x))
    assert som.weight.item() == 3000


def test_a_stream_remembers_side_data_and_saves_it(tmp_path):
    som, batches = checking_map(), torch.arange(15_000.0).view(3, -1, 1)
    for x in batches:
        save(som.partial_fit(x, side_data=side_of(x)), tmp_path / "map.pt", overwrite=True)
        som = load(tmp_path / "map.pt").to(x.device)
    assert som.weight.item() == 8192  # the rows of the reservoir
    with pytest.raises(ValueError, match="the same side data"):
        som.partial_fit(batches[0])


def test_side_data_that_cannot_be_matched_to_the_rows_is_refused():
    x = torch.rand(10, 1)
    with pytest.raises(ValueError, match="double must start with the rows' shape"):
        checking_map().fit(x, side_data=side_of(x[:9]))
    with pytest.raises(ValueError, match="DataLoader"):
        checking_map().fit(DataLoader(x, 5), side_data=side_of(x))

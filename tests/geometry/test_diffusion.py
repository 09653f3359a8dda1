import pytest
import torch
from sklearn.datasets import load_digits

from torchgeosom import SOM, GeodesicSOM, TensorBoardLogger, geometry, load, save

pytestmark = pytest.mark.usefixtures("on_device")
X, Y = load_digits(return_X_y=True)


def accuracy(som):
    return (som.fit(X[::2]).label_units(X[::2], Y[::2]).classify(X[1::2]).numpy() == Y[1::2]).mean()


def test_on_digits_it_classifies_better_than_a_flat_map_and_is_ordered():
    som = GeodesicSOM((8, 8))
    assert accuracy(som) > accuracy(SOM((8, 8))) + 0.02
    assert som.topographic_error(X[1::2]) < 0.35


def test_two_rings_in_many_features_get_a_unit_each():
    angle = torch.linspace(0, 6.28, 600)
    ring = torch.stack([angle.cos(), angle.sin()], 1)
    labels = GeodesicSOM(2).fit_predict(torch.cat([ring, 2 * ring]) @ torch.randn(2, 80))
    assert labels.unique_consecutive(return_counts=True)[1].tolist() == [600, 600]


def test_the_width_of_the_data_chooses_the_geometry_and_it_is_saved(tmp_path):
    som = GeodesicSOM((3, 3), epochs=3).fit(X, callbacks=[TensorBoardLogger(tmp_path)])
    assert (som.estimator, som.epochs) == ("diffusion", 3)
    save(som, tmp_path / "map.pt")
    fresh = GeodesicSOM((3, 3))
    fresh.load_state_dict(som.state_dict())
    for other in fresh, load(tmp_path / "map.pt").to(som.device):
        assert torch.equal(other.predict(X), som.predict(X))
    with pytest.raises(RuntimeError, match="estimator='density'"):
        _ = som.density
    assert isinstance(som.fit(X[:, 18:22]).geometry, geometry.Geodesic)
    assert GeodesicSOM(2, beta=0.1, vertices=20).fit(X[:200]).estimator == "density"
    with pytest.raises(ValueError, match="beta has no meaning"):
        GeodesicSOM(2, estimator="diffusion", beta=1)

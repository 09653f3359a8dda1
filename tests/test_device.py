"""Each feature on the device that `pytest --device` names, against float64 or the CPU."""

from functools import partial

import pytest
import torch
from scipy.sparse.csgraph import floyd_warshall
from torch.testing import assert_close

from torchgeosom import SOM, ColorLayout, GeodesicSOM, MedianSOM, cluster, metrics, ops, quantize, segment

MAPS = {
    "batch": partial(SOM, (12, 12)),
    "textbook": partial(SOM, (12, 12), subsample=False, topology="hex"),
    "online": partial(SOM, (4, 4), mode="online", epochs=1),
    "manhattan": partial(SOM, (4, 4), metric="manhattan", missing=True),
    "median": partial(MedianSOM, (4, 4), epochs=3),
    "geodesic": partial(GeodesicSOM, (3, 3)),
}


@pytest.mark.parametrize("make", MAPS.values(), ids=MAPS)
@pytest.mark.parametrize("features", [3, 20])
def test_a_map_is_as_good_as_in_float64(make, features, device):
    x = torch.randn(9000, features) + 4 * torch.randn(9, features).repeat(1000, 1)
    som = make().to(device).fit(x.numpy())
    assert som.predict(x).device.type == device.type
    assert som.quantization_error(x) < 1.1 * make().double().fit(x).quantization_error(x)


def test_shortest_paths(device):
    weights = (torch.rand(500, 500) + 0.1).masked_fill(torch.rand(500, 500) < 0.5, torch.inf)
    expected = torch.from_numpy(floyd_warshall(weights.double().numpy())).float()
    assert_close(ops.floyd_warshall(weights.to(device)).cpu(), expected)


def test_images_and_clusters(shaded_balls, moons, device):
    image = shaded_balls()[0].to(device)
    assert metrics.psnr(image, quantize(image, 64, dither=0.5).image) > 30
    assert metrics.psnr(image, segment(image, 8).image) > 18
    assert_close(ColorLayout()(image).cpu(), ColorLayout()(image.cpu() / 255), atol=1, rtol=0)
    assert metrics.nmi(cluster(moons[0].to(device)), moons[1]) == pytest.approx(1)

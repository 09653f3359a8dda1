import pytest
import torch

from torchgeosom import MedianSOM
from torchgeosom.analysis.scoring import BLENDS
from torchgeosom.callbacks import TrackCDbw
from torchgeosom.image import ColorLayout, cluster_images

CLASSES = torch.tensor([2] * 8 + [0] * 20 + [1] * 14)


@pytest.fixture
def descriptors():
    colors = 0.8 * torch.eye(3)[CLASSES] + 0.03 * torch.rand(len(CLASSES), 3)
    return ColorLayout()(colors[..., None, None] + 0.1 * torch.rand(len(CLASSES), 3, 8, 8))


@pytest.mark.parametrize("n_clusters", [None, 3])
def test_clusters_match_the_colours_and_are_numbered_by_size(descriptors, n_clusters):
    som = cluster_images(descriptors, n_clusters)
    assert isinstance(som, MedianSOM)
    assert torch.equal(som.labels[som.predict(descriptors)], CLASSES)


def test_shape_blend_and_callbacks_reach_the_map(descriptors):
    tracker = TrackCDbw()
    som = cluster_images(descriptors, shape=(3, 4), blend=1, callbacks=iter([tracker]))
    assert (len(som.weight), som.blend) == (12, 1)
    assert len(tracker.history) > 1


def test_auto_blend_returns_a_labelled_map(descriptors):
    som = cluster_images(descriptors, 3, blend="auto")
    assert som.blend in BLENDS
    assert torch.equal(som.labels[som.predict(descriptors)], CLASSES)


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        (0, {}, "number of images"),
        (5, {"n_clusters": 0}, "n_clusters"),
        (5, {"n_clusters": 6}, "5 clusters at most"),
        (9, {"n_clusters": 5, "shape": (2, 2)}, "4 clusters at most"),
        (5, {"blend": "best"}, "blend"),
    ],
)
def test_bad_arguments_are_refused(images, settings, message):
    with pytest.raises(ValueError, match=message):
        cluster_images(torch.rand(images, 12), **settings)


@pytest.mark.parametrize("seed", [5, 18, 24])
def test_a_small_group_in_a_strip_of_the_map_is_found_whole(seed):
    torch.manual_seed(seed)
    descriptors = torch.cat([torch.rand(10, 12), 20 + torch.rand(30, 12)])
    assert cluster_images(descriptors, 2).classify(descriptors).tolist() == [1] * 10 + [0] * 30

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from torchgeosom import SOM
from torchgeosom.analysis import as_tree, plot_fields, plot_stars, plot_units
from torchgeosom.analysis.drawing import new_figure, pixels


@pytest.mark.parametrize("view", [as_tree, lambda som: som], ids=["tree", "grid"])
def test_forty_markers_are_named_and_drawn_over_their_classes(view):
    som, figure = SOM((3, 4)).fit(x := torch.rand(300, 40)), new_figure(12, 8)
    names, labels = [f"$CD{index}" for index in range(40)], torch.arange(12) // 4
    ax = plot_stars(view(som), x, labels=labels, label_names="TBN", names=names, ax=figure.subplots())
    figure.draw_without_rendering()
    (key,), legend = ax.child_axes, ax.get_legend()
    assert [text.get_text() for text in key.texts] == names
    assert [text.get_text() for text in legend.get_texts()] == [*"TBN"]
    for artist in legend, *key.texts:
        assert all(figure.bbox.contains(*corner) for corner in artist.get_window_extent().corners())
    (background,) = (one for one in ax.collections if one.get_alpha() not in (None, 1))
    swatches = np.array([patch.get_facecolor() for patch in legend.get_patches()])
    assert np.allclose(background.get_facecolors(), swatches[labels.cpu()])
    lengths = [np.linalg.norm(ray.vertices[1] - ray.vertices[0]) for ray in ax.collections[-1].get_paths()]
    assert np.reshape(lengths, (12, 40)).argmin(0).tolist() == som.weight.argmin(0).tolist()


def test_fields_share_one_centred_scale_and_show_their_own_units_and_frequencies():
    types = 1000 + 10 * torch.randn(2, 12)
    days = types.repeat_interleave(torch.tensor([30, 10]), 0)
    som, figure = SOM((1, 2), standardize=True, sigma=(0.1, 0.1)).fit(days), Figure()
    axes = plot_fields(som, (3, 4), days, center=1000, axes=figure.subplots(1, 2))
    for field, unit, share in zip(types, som.predict(types), ["75.0%", "25.0%"], strict=True):
        (mesh,) = axes[unit].collections
        assert np.allclose(mesh.get_array(), field.view(3, 4).cpu(), atol=0.01)
        assert axes[unit].get_title().endswith(share)
        assert mesh.norm is axes[0].collections[0].norm
    assert (mesh.norm.vmin + mesh.norm.vmax, len(figure.axes)) == (2000, 3)
    with pytest.raises(ValueError, match="fields of shape"):
        plot_fields(som, (3, 4), values=np.zeros((2, 4, 3)))


def test_a_unit_without_a_value_is_blank():
    som, figure = SOM((1, 3)).fit(torch.rand(9, 2)), new_figure(3, 1)
    plot_units(som, [1, np.nan, 2], colorbar=False, ax=figure.subplots())
    assert (pixels(figure)[:, 50, [70, 150, 230]] == 255).all(0).tolist() == [False, True, False]

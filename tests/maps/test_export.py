import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torchgeosom import SOM, ResidualSOMLayer, SOMLayer, TakeQuantized

BATCH = ({0: torch.export.Dim("batch")},)


def layer(kind=SOMLayer, **settings):
    made = kind((4, 4), 3, **settings)
    for _ in range(5):
        made(torch.randn(50, 3, 3) + 100)
    return made.eval()


def som(**settings):
    return SOM((4, 4), **settings).fit(torch.randn(300, 3) + 100)


MODELS = {
    "layer": lambda: layer(channel_dim=1),
    "learnable cosine layer": lambda: layer(learnable=True, metric="cosine"),
    "residual": lambda: layer(ResidualSOMLayer, stages=2, groups=3, dropout=0.5),
    "som": som,
    "manhattan, missing": lambda: som(metric="manhattan", missing=True),
    "correlation": lambda: som(metric="correlation"),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_onnxruntime_gives_the_same_indices(make, tmp_path):
    model, x = make().eval(), torch.randn(200, 3, 3) + 100
    if isinstance(model, SOM) and model.geometry.missing:
        x[::3, :, 1] = torch.nan
    torch.onnx.export(model, (x[:5],), tmp_path / "model.onnx", dynamic_shapes=BATCH, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(tuple(map(torch.from_numpy, outputs)), tuple(model(x)))


class Indices(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = layer()

    def forward(self, x):
        return self.layer(x).index


def test_an_exported_program_runs_without_this_package(tmp_path):
    x = torch.randn(200, 3, 3) + 100
    models = [layer(), som(), nn.Sequential(layer(), TakeQuantized(), nn.Linear(3, 2)), Indices()]
    models.append(layer(ResidualSOMLayer, stages=2, code_dim=2))
    for number, model in enumerate(models):
        program = torch.export.export(model, (x[:5],), dynamic_shapes=BATCH)
        torch.export.save(program, tmp_path / f"{number}.pt2")
    torch.save(x, tmp_path / "x.pt")
    script = """
import sys, torch
sys.modules["torchgeosom"] = None
torch.save([torch.export.load(f"{n}.pt2").module()(torch.load("x.pt")) for n in range(5)], "results.pt")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(torch.load(tmp_path / "results.pt"), [model(x) for model in models])


def test_a_layer_in_training_is_not_exported():
    with pytest.raises(RuntimeError, match=r"call eval\(\)"):
        torch.export.export(SOMLayer(4, 3), (torch.randn(5, 3),))

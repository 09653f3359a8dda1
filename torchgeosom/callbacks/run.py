"""One run's folder for TensorBoard: its settings, curves, pictures and embeddings."""

import io
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..data.randomness import Random
from ..maps import EmbeddingSOM
from ..maps.codebook import Codebook
from ..ops.statistics import principal_axes
from ..tables.encoder import Encoded
from .probe import Probe

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_SETTING = 200  # characters; a graph lattice lists all its edges
_PROJECTED_ROWS, _PROJECTED_AXES = 2000, 50  # The Projector reads text, which is slow to write.


class Run:
    """A writer in `logdir`, or if that holds a run, in `logdir-2` and so on, so that curves never mix."""

    def __init__(self, logdir: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        logdir = logdir if logdir.name not in ("", "..") else logdir / "run"
        folders = (logdir.with_name(f"{logdir.name}-{n}") if n > 1 else logdir for n in count(1))
        self.folder = next(folder for folder in folders if not any(folder.glob("*tfevents*")))
        self.writer = SummaryWriter(str(self.folder))

    def add_settings(self, settings: Mapping[str, Any]) -> None:
        """Write to the Text and HParams tabs.

        `add_hparams` would start a second run, and limit the tab to that run's columns. This writes no list
        of columns, so TensorBoard shows every setting and every scalar of every run.
        """
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        values = {
            name: value if type(value) in (bool, int, float) else f"{value!s:.{_LONGEST_SETTING}}"
            for name, value in settings.items()
        }
        table = "".join(f"| {name} | {value} |\n" for name, value in values.items())
        self.writer.add_text("settings", "| setting | value |\n| --- | --- |\n" + table, 0)
        self.writer._get_file_writer().add_summary(hparams_pb(values, trial_id=str(self.folder)))

    def add_scalars(self, group: str, scalars: Mapping[str, float | Tensor], step: int) -> None:
        tags = (name if "/" in name else f"{group}/{name}" for name in scalars)
        self._add(
            [
                {"tag": tag, "simple_value": float(value)}
                for tag, value in zip(tags, scalars.values(), strict=True)
            ],
            step,
        )

    def add_images(self, images: Mapping[str, "Image"], step: int) -> None:
        """Write the image of a run as JPEG, and drawings as PNG.

        `add_image` always writes PNG, which takes ten times as long for a photograph.
        """
        values = []
        for tag, image in images.items():
            file = io.BytesIO()
            if tag == "image/original_and_result":
                image.save(file, "JPEG")
            else:
                image.save(file, "PNG", compress_level=1)
            size = {"height": image.height, "width": image.width, "colorspace": 3}
            values.append({"tag": tag, "image": size | {"encoded_image_string": file.getvalue()}})
        self._add(values, step)

    def _add(self, values: list[dict[str, Any]], step: int) -> None:
        """Write the values as one event, since the writer opens its file anew for each event."""
        from tensorboard.compat.proto.summary_pb2 import Summary

        if values:
            self.writer._get_file_writer().add_summary(Summary(value=values), step)

    def add_codebook(self, som: Codebook, shares: Tensor, step: int) -> None:
        """Write the units for the Projector, with metadata to colour them by."""
        facts = zip(shares.tolist(), som.u_matrix().flatten().tolist(), strict=True)
        rows = [
            [unit, *divmod(unit, som.lattice.shape[1]), f"{share:.3g}", f"{height:.4g}"]
            for unit, (share, height) in enumerate(facts)
        ]
        header = ["unit", "row", "column", "share", "u_matrix"]
        self.writer.add_embedding(
            som.weight.detach(), rows, global_step=step, tag="codebook", metadata_header=header
        )

    def add_rows(self, som: Codebook, probe: Probe, step: int) -> None:
        """Write a sample of the rows for the Projector, with their labels, and an embedding's positions."""
        random = Random(0, som.device)
        chosen = random.permutation(len(probe.weight))[:_PROJECTED_ROWS]
        x = Encoded(probe.x.rows[chosen])
        bmus = som.predict(x)
        rows = x.rows.where(~x.rows.isnan(), som.weight.detach()[bmus])
        if rows.shape[1] > _PROJECTED_AXES:
            rows = rows - rows.mean(0)
            rows = (
                rows
                @ principal_axes(rows, random.normal(rows.shape[1], _PROJECTED_AXES, dtype=rows.dtype))[1]
            )
        metadata: list[Any] = bmus.tolist()
        header = None  # The Projector takes none for a single column.
        if probe.labels is not None:
            # A tab or a line break in a label would shift the table's cells.
            labels = (" ".join(str(label).split()) for label in probe.labels[chosen.cpu().numpy()])
            metadata, header = list(zip(labels, metadata, strict=True)), ["label", "unit"]
        tensors = {"rows": rows} | ({"positions": som.positions(x)} if isinstance(som, EmbeddingSOM) else {})
        for tag, tensor in tensors.items():
            self.writer.add_embedding(tensor, metadata, global_step=step, tag=tag, metadata_header=header)

"""The base of models that remember their table's columns."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any

from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..saving import Model
from ..saving.header import read_header, write_header
from .encoder import Encoded, TableEncoder


class TableModel(Model):
    """A model whose state also has a `table_header`, if it was fitted on a frame or scales its rows.

    Attributes:
        encoder: The step from the user's table to the model's features, or None if there is none.
        class_names: The names of the classes, if labels were given as text.
    """

    encoder: TableEncoder | None = None
    class_names: list[str] | None = None

    @abstractmethod
    def anomaly_score(self, x: ArrayLike) -> Tensor: ...

    def anomaly_threshold(self, x: ArrayLike, share: float = 0.01) -> float:
        """The `anomaly_score` that this `share` of the training rows `x` exceed."""
        scores = self.anomaly_score(x)
        scores = scores[~scores.isnan()]  # A row that has no value has no score.
        above = int(checks.number("share", share, high=1) * len(scores))
        return float(scores.kthvalue(max(1, len(scores) - above)).values)

    def _encoded(self, x: ArrayLike, missing: bool) -> ArrayLike:
        if isinstance(x, Encoded):
            return x.rows
        return x if self.encoder is None else self.encoder(x, missing)

    def _restored(self, x: Tensor) -> Tensor:
        return x if self.encoder is None else self.encoder.restore(x)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        if self.encoder or self.class_names:
            table = {"encoder": self.encoder and asdict(self.encoder), "class_names": self.class_names}
            destination[prefix + "table_header"] = write_header(table)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        header = state_dict.pop(prefix + "table_header", None)
        super()._load_from_state_dict(state_dict, prefix, *args)
        table = {} if header is None else read_header(header)
        self.encoder = TableEncoder(**table["encoder"]) if table.get("encoder") else None
        self.class_names = table.get("class_names")

"""The base of every model that can be saved."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..parts import Configurable
from .fitted import Fitted
from .formats import FORMAT, migrate
from .header import build, describe, read_header, write_header


class Model(Configurable, Fitted, ABC):
    """A fitted module whose `state_dict` also has a `header`, with its class and its settings."""

    format: Tensor
    structural: ClassVar[tuple[str, ...]] = ()  # the settings that a loaded state must share with the module
    _saved_settings: dict[str, Any] | None = None  # those of the state that was loaded last

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(format=torch.tensor(FORMAT), **buffers)

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    @property
    def device(self) -> torch.device:
        return self.format.device

    def extra_repr(self) -> str:
        shown = {name: value for name, value in self.settings().items() if name not in self._modules}
        return ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        destination[prefix + "header"] = write_header(describe(self))
        super()._save_to_state_dict(destination, prefix, *args)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        migrate(state_dict, prefix)
        header = state_dict.pop(prefix + "header", None)
        if header is not None:
            saved, own = read_header(header)["settings"], describe(self.settings())
            self._saved_settings = saved
            for name in self.structural:
                if saved.get(name) != own[name]:
                    ours, theirs = (f"{settings.get(name)!s:.200}" for settings in (own, saved))
                    raise RuntimeError(f"this model has {name}={ours}, but the saved one has {theirs}")
        self._before_loading(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        """Check a state of the current format, or build the submodules that it needs."""


def rebuild(state: dict[str, Any], prefix: str = "", **given: Any) -> Any:
    """An unfitted model of the class and settings saved under `prefix`, with `given` replacing some."""
    migrate(state, prefix)
    return build(read_header(state[prefix + "header"]), **given)

"""A model's file: its `state_dict`, whose header says how to build the module again."""

import inspect
import json
import sys
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import torch
from torch import Tensor

from .files import Pathname, atomic
from .state import Fitted, check_format


class Model(Fitted, ABC):
    """A fitted module that saves its class and its settings with its state."""

    header: Tensor  # the bytes of a JSON text, written on saving
    structural: ClassVar[tuple[str, ...]] = ()  # the settings without which a state means something else

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(header=torch.empty(0, dtype=torch.uint8), **buffers)

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value is not None)

    @classmethod
    def _unfitted(cls, state: dict[str, Any]) -> Self:
        """A module that this state can be loaded into."""
        return cls(**read_header(state["header"])["settings"])

    def _describe(self) -> str:
        return json.dumps({"class": type(self).__name__, "settings": self.settings()})

    def _save_to_state_dict(self, *args: Any) -> None:
        header = torch.frombuffer(bytearray(self._describe().encode()), dtype=torch.uint8)
        self._store(header=header.to(self.device, copy=True))
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.structural and len(header := state_dict.get(prefix + "header", ())):
            saved, own = read_header(header)["settings"], json.loads(self._describe())["settings"]
            for name in self.structural:
                if saved.get(name) != own[name]:
                    raise RuntimeError(
                        f"this model has {name}={own[name]}, but the saved one has {saved.get(name)}"
                    )
        super()._load_from_state_dict(state_dict, prefix, *args)


def save(model: Model, path: Pathname, *, overwrite: bool = False) -> None:
    """Write a fitted model as its `state_dict`, whole or not at all."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be one of torchgeosom's, got {type(model).__name__}")
    if not model.fitted:
        raise RuntimeError(f"this {type(model).__name__} is not fitted, so there is nothing to save")
    with atomic(path, overwrite) as draft, draft.open("wb") as file:
        torch.save(model.state_dict(), file)


def load(path: Pathname) -> Any:
    """Build the model that a file holds, with its settings, on the CPU. No code in the file is run.

    Raises:
        ValueError: If the file is damaged, or holds something else.
    """
    with Path(path).open("rb") as file:
        try:
            _check_archive(file)
            state = torch.load(file, map_location="cpu", weights_only=True)
            read_header(state["header"])
        except Exception as error:  # there are many ways to say so
            raise ValueError(f"{path} is damaged, or is not a saved torchgeosom model") from error
    try:
        check_format(state["format"])
        with torch.device("cpu"):
            model = unfitted(state)
        model.load_state_dict(state)
        for name in [name for name, value in model.named_buffers() if value.isnan().any()][:1]:
            raise ValueError(f"its {name} holds NaN")
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load {path}: {cause}") from error
    return model


def unfitted(state: dict[str, Any], prefix: str = "") -> Any:
    """A new module of the class and the settings that the header under `prefix` names."""
    own = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    inspect.getmembers(sys.modules[__package__])  # the classes are defined on first use
    kinds = {kind.__name__: kind for kind in _descendants(Model)}
    return kinds[read_header(own["header"])["class"]]._unfitted(own)


def read_header(header: Tensor) -> dict[str, Any]:
    return json.loads(bytes(header.tolist()))


def _check_archive(file: BinaryIO) -> None:
    """torch writes checksums, unless told not to, but reads none; and it skips a member marked a folder."""
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        members = archive.infolist()
        if any(one.external_attr & 0x10 for one in members) or (
            any(one.CRC for one in members) and archive.testzip()
        ):
            raise zipfile.BadZipFile("a member is not as it was written")
    file.seek(0)


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)

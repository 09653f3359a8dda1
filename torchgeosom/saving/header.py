"""The header of a saved state: the model's class and settings as JSON, in a uint8 tensor."""

import json
from typing import Any

import torch
from torch import Tensor

from ..parts import Configurable, find_class, origin

FUNCTION = {"class": "function"}  # stands for a user's callable, since a file holds no code


def describe(value: Any) -> Any:
    """`value` in JSON types. A model, lattice, geometry or rule becomes its class and its settings."""
    if isinstance(value, Configurable):
        kind = type(value)
        return {"class": kind.__name__, "module": origin(kind), "settings": describe(value.settings())}
    if isinstance(value, dict):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return FUNCTION if callable(value) else value


def build(description: dict[str, Any], **given: Any) -> Any:
    """The object that `describe` described, with the `given` arguments in place of the saved ones."""
    settings = dict(given)
    for name, value in description["settings"].items():
        if name in given:
            continue
        if _needs_code(value):
            raise ValueError(f"its {name} is a Python function, which no file holds: pass {name}= to load")
        settings[name] = build(value) if isinstance(value, dict) and "class" in value else value
    return find_class(description["class"], description["module"])(**settings)


def _needs_code(value: Any) -> bool:
    return isinstance(value, dict) and (value == FUNCTION or any(map(_needs_code, value.values())))


def write_header(description: dict[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8).clone()


def read_header(header: Tensor) -> dict[str, Any]:
    return json.loads(bytes(header.tolist()))

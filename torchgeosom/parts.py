"""What lattices, geometries, rules and models share: settings that rebuild them."""

import inspect
from functools import cache
from typing import Any

_CLASSES: dict[str, dict[str, type]] = {}  # every subclass of Configurable, by name and then by origin


class Configurable:
    """An object that can be rebuilt from its class name and its constructor's arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CLASSES.setdefault(cls.__name__, {})[origin(cls)] = cls

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. By default each is read from the attribute of its name."""
        _, *parameters = inspect.signature(type(self).__init__).parameters.values()
        named = [item.name for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
        return {name: getattr(self, name) for name in named}


def origin(definition: Any) -> str:
    """Where a class or function is defined: this package's name, or else a user's module."""
    return __package__ if definition.__module__.startswith(f"{__package__}.") else definition.__module__


def is_built_in(part: object, *methods: str) -> bool:
    """Whether a user's subclass overrides none of these `methods`, so that a shortcut may bypass them."""
    kind: type = type(part)
    return _defined_here(kind, methods)


@cache
def _defined_here(kind: type, methods: tuple[str, ...]) -> bool:
    return all(origin(getattr(kind, name)) == __package__ for name in methods)


def find_class(name: str, module: str) -> Any:
    """A class that is already defined: nothing is imported. A user's may have moved to another module."""
    known = _CLASSES.get(name, {})
    moved = [kind for place, kind in known.items() if __package__ not in (place, module)]
    if module not in known and not moved:
        raise ValueError(f"it needs the class {name} of {module}: import or define that first")
    return known.get(module) or moved[-1]

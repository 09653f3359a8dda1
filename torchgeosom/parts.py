"""What lattices, geometries, rules and models share: settings that rebuild them, and safe fast paths."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_CLASSES: dict[str, dict[str, type]] = {}  # every subclass of Configurable, by name and then by origin


def fast_path(*methods: str) -> Callable[[Method], Method]:
    """Mark a method as a faster form of its base class's, which does not call `methods`.

    A user's subclass that overrides any of those gets the base class's form back, so it is never bypassed.
    """

    def mark(method: Method) -> Method:
        vars(method)["bypasses"] = methods
        return method

    return mark


class Configurable:
    """An object that can be rebuilt from its class name and its constructor's arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CLASSES.setdefault(cls.__name__, {})[origin(cls)] = cls
        if origin(cls) == __package__:
            return
        for name, method in inspect.getmembers_static(cls, lambda member: hasattr(member, "bypasses")):
            if any(origin(getattr(cls, bypassed)) != __package__ for bypassed in method.bypasses):
                inherited = (vars(base)[name] for base in cls.__mro__ if name in vars(base))
                setattr(cls, name, next(form for form in inherited if not hasattr(form, "bypasses")))

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. By default each is read from the attribute of its name."""
        return {name: getattr(self, name) for name in argument_names(type(self))}


def argument_names(kind: type[Any]) -> list[str]:
    """The named arguments of a class's constructor."""
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    return [item.name for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]


def origin(definition: Any) -> str:
    """Where a class or function is defined: this package's name, or else a user's module."""
    return __package__ if definition.__module__.startswith(f"{__package__}.") else definition.__module__


def find_class(name: str, module: str) -> Any:
    """A class that is already defined: nothing is imported. A user's may have moved to another module."""
    known = _CLASSES.get(name, {})
    moved = [kind for place, kind in known.items() if __package__ not in (place, module)]
    if module not in known and not moved:
        raise ValueError(f"it needs the class {name} of {module}: import or define that first")
    return known.get(module) or moved[-1]

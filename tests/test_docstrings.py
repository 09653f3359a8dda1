"""Every public model and function has an example, which pytest runs as a doctest."""

import doctest
import inspect
from importlib import import_module

import pytest

PACKAGES = "analysis", "callbacks", "geometry", "image", "lattice", "metrics", "ops", "rules", "transforms"
# Records and errors are shown with the functions that give them. `encode` has to download a network.
WITHOUT_EXAMPLE = {"ImageError", "Progress", "RegionHierarchy", "encode"}


def without_example(module, names):
    """Those of the names that are classes or functions, and whose own docstring has no example."""
    members = {name: getattr(module, name) for name in names}
    members = {name: one for name, one in members.items() if inspect.isclass(one) or inspect.isfunction(one)}
    assert members
    examples = doctest.DocTestParser().get_examples
    return {
        name for name, one in members.items() if not examples((one.__doc__ or "").partition("Example:")[2])
    }


def test_every_top_level_class_and_function_has_an_example():
    package = import_module("torchgeosom")
    assert without_example(package, package.__all__) == set()


@pytest.mark.parametrize("name", PACKAGES)
def test_every_public_part_has_an_example(name):
    package = import_module(f"torchgeosom.{name}")
    names = [one for one in package.__all__ if not hasattr(getattr(package, one), "_fields")]
    assert without_example(package, names) - WITHOUT_EXAMPLE == set()

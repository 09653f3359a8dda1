"""Prepares the package's docstrings for the site's generated reference."""

import re
from typing import Any

import griffe

_SEVERAL_NAMES = re.compile(r"^ +\w+(, \w+)+:", re.MULTILINE)


class ProjectStyle(griffe.Extension):
    """Adapts two habits of the docstrings to the parser of Google's style."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # The parser takes whatever follows a space for a type, so `a, b:` gets a no-break space.
            text = _SEVERAL_NAMES.sub(lambda names: names[0].replace(", ", ",\xa0"), obj.docstring.value)
            obj.docstring.value = text.replace("\nExample:\n", "\nExamples:\n")  # which it shows as code

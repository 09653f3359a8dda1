"""The command line: one module a verb, with arguments in and files out."""

import typer

from .cluster import cluster
from .quantize import quantize
from .segment import segment

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(segment)
app.command()(quantize)
app.command()(cluster)


@app.callback()
def overview() -> None:
    """Self-organizing maps whose geodesics follow the data's density."""


def main() -> None:
    app(prog_name="torchgeosom")

"""The command line: one module a verb, with arguments in and files out.

A verb's own module holds its options, and imports its work when it runs, so that `--help` needs no torch.
"""

import gc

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
    # torch's import makes about this many objects, and scanning them is a fifth of its time.
    gc.set_threshold(500_000)
    try:
        app(prog_name="torchgeosom")
    finally:
        gc.freeze()  # or they would all be scanned at exit

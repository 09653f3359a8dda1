"""The command line: one module per command, which parses arguments and writes files.

Each command imports its implementation only when it runs, so that `--help` does not load torch.
"""

import gc
import signal
import sys

import typer

from .cluster import cluster
from .quantize import QuantizeCommand, quantize
from .segment import segment

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(segment)
app.command(cls=QuantizeCommand)(quantize)
app.command()(cluster)


@app.callback()
def overview() -> None:
    """Self-organizing maps whose geodesics follow the data's density."""


def main() -> None:
    # Importing torch creates about this many objects, and garbage collection would be a fifth of its time.
    gc.set_threshold(500_000)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that drafts are removed
    try:
        app(prog_name="torchgeosom")
    finally:
        gc.freeze()  # skip the full collection at exit

"""Options shared by all commands."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="cuda if available")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result on one machine.")]
Logdir = Annotated[Path | None, typer.Option(help="Log the run to this folder, for TensorBoard.")]
Force = Annotated[bool, typer.Option("--force", "-f", help="Overwrite existing files.")]

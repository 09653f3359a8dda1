"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Pathname = str | os.PathLike[str]


def check_free(path: Pathname, overwrite: bool) -> None:
    """Refuse a path that exists, unless it may be overwritten."""
    if not overwrite and Path(path).exists():
        raise FileExistsError(f"{path} exists")


@contextmanager
def atomic(path: Pathname, overwrite: bool) -> Iterator[Path]:
    """Give a draft beside `path`, with the same suffix in lower case, which takes its place once whole."""
    check_free(path, overwrite)
    suffix, path = Path(path).suffix.lower(), Path(path).resolve()  # a link stays one
    draft = path.with_name(f".{secrets.token_hex(8)}{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

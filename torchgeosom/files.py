"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

Pathname = str | os.PathLike[str]

# Inside `all_or_none`: each temporary file, and the path that it will replace.
_pending: ContextVar[dict[Path, Path] | None] = ContextVar("pending", default=None)


def check_free(path: Pathname, overwrite: bool) -> None:
    """Refuse a path that exists, unless it is a file that may be overwritten."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder")
    if not overwrite and Path(path).exists():
        raise FileExistsError(f"{path} exists")


@contextmanager
def all_or_none() -> Iterator[dict[Path, Path]]:
    """Delay the renames of all `atomic` writes in this block until the block succeeds."""
    if (drafts := _pending.get()) is not None:
        yield drafts
        return
    token = _pending.set(drafts := {})
    try:
        yield drafts
        for draft, path in drafts.items():
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
    finally:
        _pending.reset(token)
        for draft in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def atomic(path: Pathname, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix in lower case, and rename it on success."""
    check_free(path, overwrite)
    suffix, path = Path(path).suffix.lower(), Path(path).resolve()  # write through a symbolic link
    path.parent.mkdir(parents=True, exist_ok=True)
    with all_or_none() as drafts:
        drafts[draft := path.with_name(f".{secrets.token_hex(8)}{suffix}")] = path
        yield draft

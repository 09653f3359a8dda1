"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

Pathname = str | os.PathLike[str]


class _Write(NamedTuple):
    draft: Path
    path: Path
    overwrite: bool


_pending: ContextVar[list[_Write] | None] = ContextVar("pending", default=None)  # inside `all_or_none`


def check_free(path: Pathname, overwrite: bool) -> None:
    """Refuse a path that exists, unless it is a file that may be overwritten."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder")
    if not overwrite and Path(path).exists():
        raise FileExistsError(f"{path} exists")


@contextmanager
def all_or_none() -> Iterator[list[_Write]]:
    """Delay the renames of all `atomic` writes in this block until the block succeeds."""
    if (writes := _pending.get()) is not None:
        yield writes
        return
    token, claimed = _pending.set(writes := []), []
    try:
        yield writes
        for write in writes:
            if not write.overwrite:
                claimed.append(_claim(write.path))
        for draft, path, _ in writes:
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
        claimed.clear()
    finally:
        _pending.reset(token)
        for path in [*claimed, *(write.draft for write in writes)]:
            path.unlink(missing_ok=True)


def _claim(path: Path) -> Path:
    """Create `path` empty. Of two processes that both found it free, this fails for the second."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise FileExistsError(f"{path} exists") from None
    return path


@contextmanager
def atomic(path: Pathname, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix in lower case, and rename it on success."""
    check_free(path, overwrite)
    suffix, path = Path(path).suffix.lower(), Path(os.path.realpath(path))  # write through a symbolic link
    path.parent.mkdir(parents=True, exist_ok=True)
    with all_or_none() as writes:
        writes.append(_Write(draft := path.with_name(f".{secrets.token_hex(8)}{suffix}"), path, overwrite))
        yield draft

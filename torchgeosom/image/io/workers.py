"""Work on many files, spread over the cores."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_workers(function: Callable[[Item], Result], items: Sequence[Item], parallel: bool) -> Iterator[Result]:
    """`map`, in order, and if `parallel` in a process for each of torch's threads.

    Results should be arrays or bytes: tensors travel by shared memory, of which containers have little.
    """
    from PIL import Image

    workers = min(len(items), torch.get_num_threads())
    if not parallel or workers < 2:
        return map(function, items)
    tasks = _Tasks(function, items, Image.MAX_IMAGE_PIXELS)
    generator = torch.Generator("cpu")  # or the loader would draw from the global one
    loader = DataLoader(
        tasks, None, num_workers=workers, collate_fn=_as_is, worker_init_fn=_start, generator=generator
    )
    with torch.device("cpu"):
        return iter(loader)


def typical_size(paths: Sequence[Path]) -> float:
    """About the mean bytes of these files, from a few of them."""
    sizes = [path.stat().st_size for path in paths[:: 1 + len(paths) // 64] if path.is_file()]
    return sum(sizes) / max(1, len(sizes))


@dataclass
class _Tasks(Dataset[Any]):
    function: Callable[[Any], Any]
    items: Sequence[Any]
    pixel_limit: int | None  # which a spawned process does not inherit

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        from PIL import Image

        Image.MAX_IMAGE_PIXELS = self.pixel_limit
        return self.function(self.items[index])


def _start(worker: int) -> None:
    gc.freeze()  # or collecting garbage would copy every page that a fork shares


def _as_is(result: Result) -> Result:
    return result

"""A parallel `map` over DataLoader worker processes, or over threads."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_workers(function: Callable[[Item], Result], items: Sequence[Item], parallel: bool) -> Iterator[Result]:
    """An ordered `map`. If `parallel`, it uses as many processes as torch has threads.

    Return arrays or bytes from `function`: tensors need shared memory, which is scarce in containers.
    """
    from PIL import Image

    workers = min(len(items), torch.get_num_threads())
    if not parallel or workers < 2:
        return map(function, items)
    loader: DataLoader[Any] = DataLoader(
        items,  # type: ignore[arg-type]
        batch_size=None,  # so `collate_fn` is applied to each item
        num_workers=workers,
        collate_fn=function,  # type: ignore[arg-type]
        worker_init_fn=partial(_init_worker, Image.MAX_IMAGE_PIXELS),
        generator=torch.Generator("cpu"),  # leave the global generator untouched
    )
    with torch.device("cpu"):
        return iter(loader)


def in_threads(function: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:
    """An ordered `map` for work that releases the GIL, such as a codec's. It runs only a few items ahead."""
    threads, pending = torch.get_num_threads(), deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for given in zip(*arguments, strict=True):
            pending.append(pool.submit(function, *given))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _init_worker(pixel_limit: int | None, worker: int) -> None:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = pixel_limit  # a spawned process does not inherit it
    gc.freeze()  # garbage collection would copy every page shared with the parent

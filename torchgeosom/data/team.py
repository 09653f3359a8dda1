"""The processes that train one map together."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from ..ops.waiting import HOST

Value = TypeVar("Value")
Group = Any  # a `torch.distributed.ProcessGroup`, which some builds of torch lack


class Team:
    """Collectives over a process group. Without a group there is one member, and none runs."""

    def __init__(self, group: Group | None = None, device: torch.device = HOST) -> None:
        self.group, self._device = group, device
        self.rank = 0 if group is None else distributed.get_rank(group)
        self.size = 1 if group is None else distributed.get_world_size(group)

    def sum(self, values: Tensor) -> Tensor:
        """The sum over the members, in place."""
        if self.group is not None:
            distributed.all_reduce(values, group=self.group)
        return values

    def join(self, rows: Tensor) -> Tensor:
        """Every member's rows, in the order of the ranks."""
        if self.group is None:
            return rows
        lengths = self.poll(len(rows))
        joined = rows.new_zeros(sum(lengths), *rows.shape[1:])
        joined[sum(lengths[: self.rank]) :][: len(rows)] = rows
        return self.sum(joined)

    def poll(self, value: Value) -> list[Value]:
        """Every member's value, which is small."""
        if self.group is None:
            return [value]
        values = [value] * self.size
        card = torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
        with torch.inference_mode(False), card:  # NCCL sends objects through the current card
            distributed.all_gather_object(values, value, self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work without collectives, which fails on every member if it fails on one, so that none waits."""
        try:
            yield
        except Exception as error:
            self.poll(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.poll("")):
            if failure:
                raise RuntimeError(f"rank {rank} failed with {failure}")


ALONE = Team()

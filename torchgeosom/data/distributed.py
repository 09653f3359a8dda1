"""Collectives over an optional process group."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from ..ops.sync import CPU

Value = TypeVar("Value")
ProcessGroup = Any  # a `torch.distributed.ProcessGroup`, which some builds of torch lack


class Collectives:
    """`torch.distributed` collectives that do nothing without a group, so one code path serves both cases."""

    def __init__(self, group: ProcessGroup | None = None, device: torch.device = CPU) -> None:
        self._group, self._device = group, device
        self.distributed = group is not None
        self.rank = distributed.get_rank(group) if self.distributed else 0
        self.world_size = distributed.get_world_size(group) if self.distributed else 1

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum over the ranks, in place."""
        if self.distributed:
            distributed.all_reduce(values, group=self._group)
        return values

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenate every rank's rows, in rank order. Their numbers may differ."""
        if not self.distributed:
            return rows
        lengths = self.all_gather_object(len(rows))
        gathered = rows.new_zeros(sum(lengths), *rows.shape[1:])
        gathered.narrow(0, sum(lengths[: self.rank]), len(rows)).copy_(rows)
        return self.all_reduce(gathered)

    def all_gather_object(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order."""
        if not self.distributed:
            return [value]
        values = [value] * self.world_size
        # NCCL sends objects through the current CUDA device.
        current = torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
        with torch.inference_mode(False), current:
            distributed.all_gather_object(values, value, self._group)
        return values

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """If the block raises on one rank, raise on all, so that none hangs.

        The block itself must not call a collective.
        """
        try:
            yield
        except Exception as error:
            self.all_gather_object(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.all_gather_object("")):
            if failure:
                raise RuntimeError(f"rank {rank} failed with {failure}")


SINGLE_PROCESS = Collectives()

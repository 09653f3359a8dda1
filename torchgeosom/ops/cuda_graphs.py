"""Steps of many small operations, replayed as CUDA graphs."""

import gc
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor

_WARM_UP_CALLS = 2  # plain calls before a recording, which build the kernels and fill the caches


@dataclass
class _CapturedGraph:
    """A step for inputs of one shape."""

    inputs: list[Tensor]  # where the graph reads them
    calls: int = 0
    graph: Any = None


@dataclass
class _CaptureStream:
    """Where one thread records for one card. Its graphs leave no results, so they can share their memory."""

    stream: Any
    latest: Any = None
    working: bool = True


@dataclass
class GraphedStep:
    """Calls `step`, which on a GPU takes one launch in place of one for each operation.

    A step must not wait for the device, and must work in place: it returns nothing and rebinds nothing. What
    changes from call to call is among its arguments. On a GPU, a float reaches it as a 0-d float64 tensor.
    """

    step: Callable[..., None]
    device: torch.device
    _takes: dict[tuple[torch.Size, ...], _CapturedGraph] = field(default_factory=dict)

    def __call__(self, *inputs: Tensor | float) -> None:
        if self.device.type != "cuda":
            self.step(*inputs)
            return
        shapes = tuple(one.shape for one in inputs if isinstance(one, Tensor))
        if shapes not in self._takes:
            self._takes[shapes] = _CapturedGraph([self._slot(one) for one in inputs])
        take = self._takes[shapes]
        for slot, one in zip(take.inputs, inputs, strict=True):
            slot.copy_(one) if isinstance(one, Tensor) else slot.fill_(one)
        with torch.cuda.device(self.device):
            if take.graph is None:
                self._warm_up(take)
            else:
                take.graph.replay()

    def _slot(self, like: Tensor | float) -> Tensor:
        if isinstance(like, Tensor):
            return torch.empty_like(like)
        return torch.empty((), dtype=torch.float64, device=self.device)

    def _warm_up(self, take: _CapturedGraph) -> None:
        """Take the step plainly, on the stream that records it. Recording does not take it again."""
        capture, main = _capture_stream(self.device, threading.get_ident()), torch.cuda.current_stream()
        capture.stream.wait_stream(main)
        with torch.cuda.stream(capture.stream):
            self.step(*take.inputs)
            take.calls += 1
            if take.calls == _WARM_UP_CALLS and capture.working:
                try:
                    take.graph = capture.latest = self._capture(take, capture)
                except RuntimeError as error:
                    capture.working = False
                    warnings.warn(f"CUDA graphs are off, and online steps run slower: {error}", stacklevel=1)
        main.wait_stream(capture.stream)

    def _capture(self, take: _CapturedGraph, capture: _CaptureStream) -> Any:
        # `torch.cuda.graph` would wait for the device, and empty the allocator's cache.
        with ExitStack() as ending:
            if gc.isenabled():  # to collect an old graph would spoil the recording
                gc.disable()
                ending.callback(gc.enable)
            with torch.inference_mode(False):  # it makes state that the caller's own graphs will write to
                graph, pool = torch.cuda.CUDAGraph(), capture.latest and capture.latest.pool()
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            ending.callback(graph.capture_end)
            self.step(*take.inputs)
        return graph


@cache
def _capture_stream(device: torch.device, thread: int) -> _CaptureStream:
    return _CaptureStream(torch.cuda.Stream(device))

"""Steps of many small operations, replayed as CUDA graphs."""

import gc
import math
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakSet, finalize

import torch
from torch import Tensor

_WARM_UP_CALLS = 2  # eager calls before capture, which compile kernels and fill caches


@dataclass(eq=False)
class _CapturedGraph:
    """The CUDA graph of a step, for one set of input shapes."""

    inputs: list[Tensor]  # the static buffers that the graph reads
    calls: int = 0
    graph: Any = None


@dataclass
class _CaptureStream:
    """One thread's capture stream on one GPU. Its graphs have no outputs, so they share a memory pool."""

    stream: Any
    pool_holder: Any = None  # the first graph, which keeps the pool alive
    enabled: bool = True
    live: WeakSet[_CapturedGraph] = field(default_factory=WeakSet)

    def add(self, captured: _CapturedGraph, graph: Any) -> None:
        captured.graph, self.pool_holder = graph, self.pool_holder or graph
        self.live.add(captured)
        finalize(graph, self._drop_all).atexit = False

    def _drop_all(self) -> None:
        """Destroying a graph frees its stream's cuBLAS workspace, which the others may point to."""
        stale, self.live = list(self.live), WeakSet()
        for captured in stale:
            captured.graph, captured.calls = None, 0


@dataclass
class GraphedStep:
    """Calls `step`. On a GPU it is captured as a CUDA graph and replayed with a single launch.

    `step` must not synchronize, and must work in place: it returns nothing and rebinds no tensor. Anything
    that changes between calls must be an argument. On a GPU, a float arrives as a 0-d float64 tensor.
    A step that does synchronize, as a user's metric may, is noticed before capture, and is then run plainly.

    Args:
        calls: About how many calls there will be. A few do not repay a capture.
    """

    step: Callable[..., None]
    device: torch.device
    calls: float = math.inf
    _graphs: dict[tuple[torch.Size, ...], _CapturedGraph] = field(default_factory=dict)

    def __call__(self, *inputs: Tensor | float) -> None:
        if self.device.type != "cuda" or self.calls < 2 * _WARM_UP_CALLS:
            self.step(*inputs)
            return
        shapes = tuple(value.shape for value in inputs if isinstance(value, Tensor))
        if shapes not in self._graphs:
            self._graphs[shapes] = _CapturedGraph([self._static_input(value) for value in inputs])
        captured = self._graphs[shapes]
        for static, value in zip(captured.inputs, inputs, strict=True):
            if isinstance(value, Tensor):
                static.copy_(value)
            else:
                static.fill_(value)
        with torch.cuda.device(self.device):
            if (graph := captured.graph) is None:
                self._warm_up(captured)
            else:
                graph.replay()

    def _static_input(self, like: Tensor | float) -> Tensor:
        if isinstance(like, Tensor):
            return torch.empty_like(like)
        return torch.empty((), dtype=torch.float64, device=self.device)

    def _warm_up(self, captured: _CapturedGraph) -> None:
        """Run the step eagerly on the capture stream. After enough calls, capture it, which runs nothing."""
        capture, main = _capture_stream(self.device, threading.get_ident()), torch.cuda.current_stream()
        capture.stream.wait_stream(main)
        with torch.cuda.stream(capture.stream):
            captured.calls += 1
            if captured.calls != _WARM_UP_CALLS or not capture.enabled:
                self.step(*captured.inputs)
            elif self._synchronizes(captured):  # a failed capture can break the allocator and the generator
                warnings.warn(
                    "CUDA graphs are off for a step that synchronizes, so it runs slower", stacklevel=1
                )
            else:
                try:
                    capture.add(captured, self._capture(captured, capture))
                except RuntimeError as error:
                    capture.enabled = False
                    warnings.warn(f"CUDA graphs are off, and small steps run slower: {error}", stacklevel=1)
        main.wait_stream(capture.stream)

    def _synchronizes(self, captured: _CapturedGraph) -> bool:
        """Run the step, and tell whether it made the host wait."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode(max(mode, 1))
            try:
                self.step(*captured.inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return any("called a synchronizing" in str(warning.message) for warning in caught)

    def _capture(self, captured: _CapturedGraph, capture: _CaptureStream) -> Any:
        # `torch.cuda.graph` would synchronize the device and empty the allocator's cache.
        with ExitStack() as cleanup:
            if gc.isenabled():  # freeing an old graph during capture would invalidate it
                gc.disable()
                cleanup.callback(gc.enable)
            with torch.inference_mode(False):  # capture creates RNG state that other graphs update in place
                graph, pool = torch.cuda.CUDAGraph(), capture.pool_holder and capture.pool_holder.pool()
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            cleanup.callback(graph.capture_end)
            self.step(*captured.inputs)
        return graph


@cache
def _capture_stream(device: torch.device, thread: int) -> _CaptureStream:
    return _CaptureStream(torch.cuda.Stream(device))

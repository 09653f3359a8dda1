"""An `nn.Module` whose state is buffers that take their size from the data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..ops.runtime import P, R, has_float64, no_autocast_no_compile, working_dtype


class Fitted(nn.Module):
    """A module that is fitted rather than trained by gradients.

    Its buffers start empty, so loading resizes them. They are float32 or float64: a cast to half
    precision, such as that of a network around the module, leaves them as they are.
    """

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        self._buffers.update(buffers)

    def __setattr__(self, name: str, value: Any) -> None:
        # nn.Module takes twenty times as long to replace a buffer, which slows a small map's epochs
        # noticeably.
        if type(value) is Tensor and name in self.__dict__.get("_buffers", ()):
            self._buffers[name] = value
        else:
            super().__setattr__(name, value)

    def _require_fit(self, buffer: Tensor) -> None:
        if not buffer.numel():
            raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit or load_state_dict")

    def _buffers_changed(self) -> None:
        """Drop any cache that was derived from the buffers."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def at_least_float32(old: Tensor) -> Tensor:
            if old.dtype == torch.float64 and not has_float64(
                fn(old.new_empty(0, dtype=torch.float32)).device
            ):
                old = old.float()
            new = fn(old)
            return old.to(new.device) if new.dtype in (torch.float16, torch.bfloat16) else new

        self._buffers_changed()
        return super()._apply(at_least_float32, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, own in list(self.named_buffers(recurse=False)):
            if isinstance(saved := state_dict.get(prefix + name), Tensor):
                dtype = torch.promote_types(own.dtype, saved.dtype) if has_float64(own.device) else own.dtype
                setattr(self, name, own.new_empty(saved.shape, dtype=dtype))
        self._buffers_changed()
        super()._load_from_state_dict(state_dict, prefix, *args)


def fitting(method: Callable[P, R]) -> Callable[P, R]:
    """Run a method without autograd, inference mode, autocast or compilation, whatever its caller uses."""
    return no_autocast_no_compile(torch.inference_mode(False)(torch.no_grad()(method)))


@contextmanager
def restored_on_error(*modules: nn.Module) -> Iterator[None]:
    """Put back any buffers and submodules that the block replaces, if it raises or is interrupted."""
    before = [(module, dict(module._buffers), dict(module._modules)) for module in modules]
    try:
        yield
    except BaseException:
        for module, buffers, children in before:
            module._buffers.clear()
            module._buffers.update(buffers)
            module._modules.update(children)
        raise


def empty(*shape: int) -> Tensor:
    """A floating-point buffer that `fit` will fill."""
    return torch.empty(shape or 0, dtype=working_dtype(torch.get_default_dtype()))

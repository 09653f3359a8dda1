"""The base of every model: an `nn.Module` whose state is buffers that take their size from the data."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .ops.runtime import P, R, no_autocast_no_compile, working_dtype

FORMAT = 2  # the version of what `state_dict` holds; a change to any buffer needs a migration on loading


class Fitted(nn.Module):
    """A module that is fitted rather than trained by gradients.

    Its buffers start empty, so loading resizes them. They are float32 or float64: a cast to half
    precision, such as that of a network around the module, leaves them as they are.
    """

    format: Tensor
    added_in_format_2: ClassVar[tuple[str, ...]] = ()  # buffers that an older state gets as zeros, or empty

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in {"format": torch.tensor(FORMAT), **buffers}.items():
            self.register_buffer(name, value)

    @property
    def device(self) -> torch.device:
        return self.format.device

    def _require_fit(self, buffer: Tensor) -> None:
        if not buffer.numel():
            raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit or load_state_dict")

    def _store(self, **buffers: Tensor) -> None:
        """Replace buffers, at a twentieth of the cost of assigning them, which an epoch would feel."""
        self._buffers.update(buffers)

    def _buffers_changed(self) -> None:
        """Drop whatever was derived from the buffers."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def at_least_single(old: Tensor) -> Tensor:
            new = fn(old)
            return old.to(new.device) if new.dtype in (torch.float16, torch.bfloat16) else new

        self._buffers_changed()
        return super()._apply(at_least_single, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if check_format(state_dict.get(prefix + "format", FORMAT)) == 1:
            for name in self.added_in_format_2:
                own = self.get_buffer(name)
                state_dict[prefix + name] = own.new_zeros((0,) * own.ndim)
            state_dict[prefix + "format"] = torch.full_like(self.format, FORMAT)
        for name, own in list(self.named_buffers(recurse=False)):
            if isinstance(saved := state_dict.get(prefix + name), Tensor):
                dtype = torch.promote_types(own.dtype, saved.dtype)
                setattr(self, name, own.new_empty(saved.shape, dtype=dtype))
        self._buffers_changed()
        super()._load_from_state_dict(state_dict, prefix, *args)


def fitting(method: Callable[P, R]) -> Callable[P, R]:
    """Make a method's buffers plain tensors, whatever mode its caller is in."""
    return no_autocast_no_compile(torch.inference_mode(False)(torch.no_grad()(method)))


def check_format(version: Tensor | int) -> int:
    if int(version) > FORMAT:
        raise RuntimeError(f"this model was saved in format {int(version)}: upgrade torchgeosom to open it")
    return int(version)


def empty(*shape: int) -> Tensor:
    """A floating-point buffer that `fit` will fill."""
    return torch.empty(shape or 0, dtype=working_dtype(torch.get_default_dtype()))

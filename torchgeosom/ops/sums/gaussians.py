"""The log-densities of many Gaussians at many points, as matrix products."""

import math
from functools import cached_property

import torch
from torch import Tensor

from ..dispatch import Kernel, KernelDispatch, integer_matrix, suits_kernel
from ..runtime import chunks, no_autocast_no_compile, product_dtype
from ..statistics import median

_KERNEL_FEATURES = 8  # the kernel unrolls their square, so with more it is slow to build
_PASS_COST = 40  # squaring and summing one projection costs about this many terms of a matrix product
_SINGLE_PRECISION_TERM = 3e4  # use float32 while the cancelling terms are below this (an error of 0.003)


def expand_quadratic(form: Tensor, means: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The linear `(M, D)` and constant `(M, 1)` coefficients of `(x - mean)^T form (x - mean) + bias`."""
    product = (form @ means[..., None])[..., 0]
    return -2 * product, (product * means).sum(1, keepdim=True) + bias[:, None]


class Gaussians:
    """Weighted Gaussians, prepared for evaluation.

    Args:
        weights: `(M,)`, of sum 1.
        means: `(M, D)`.
        directions: `(M, R, D)`, orthonormal.
        variances: `(M, R)`, along the directions, on top of the noise.
        noise: `(M,)`, the variance in every direction.
    """

    def __init__(
        self, weights: Tensor, means: Tensor, directions: Tensor, variances: Tensor, noise: Tensor
    ) -> None:
        count, rank, features = directions.shape
        self.dtype, self._parameters = means.dtype, (means, directions, variances, noise)
        self._centre = median(means)
        self._scale = noise.median().sqrt()
        means = (means.double() - self._centre) / self._scale
        variances, noise = (v.double() / self._scale.double().square() for v in (variances, noise[:, None]))

        # Everything is in base 2, as exp2 is faster. With z = x - mean, the exponent is
        # bias - isotropic |z|^2 + |axes z|^2.
        log_det = (variances / noise).log1p().sum(1) + features * (2 * math.pi * noise[:, 0]).log()
        bias = (weights.log() - log_det / 2 - features * self._scale.log()) / math.log(2)
        self._bias, isotropic = bias, 1 / (2 * math.log(2) * noise)
        axes = directions * (isotropic * variances / (variances + noise)).sqrt()[..., None]
        cancelling = isotropic * means.square().sum(1, keepdim=True)
        self._minimum_dtype = self.dtype if cancelling.max() < _SINGLE_PRECISION_TERM else torch.float64

        self._axes: Tensor | None = None
        if features * (features + 1) / 2 <= rank * (features + _PASS_COST):
            # A full quadratic form is cheaper.
            identity = torch.eye(features, dtype=torch.float64, device=means.device)
            form = axes.mT @ axes - isotropic[..., None] * identity
            self._pairs = torch.triu_indices(features, features, device=means.device)
            terms = [(form * (2 - identity))[:, *self._pairs], *expand_quadratic(form, means, bias)]
            self._width = count + features**2 // 2
        else:
            terms = [-isotropic, 2 * isotropic * means, bias[:, None] - cancelling]
            self._axes = torch.cat([axes, -axes @ means[..., None]], 2).flatten(0, 1).T
            self._width = count * rank + features
        self._terms = torch.cat(terms, 1).T.contiguous()

    @no_autocast_no_compile
    def log_mixture(self, x: Tensor) -> Tensor:
        """The log of the sum of the weighted Gaussians at `x` `(N, D)`."""
        use_kernel = x.shape[1] <= _KERNEL_FEATURES and not x.requires_grad and suits_kernel(x, self._centre)
        if use_kernel and (found := KERNEL.run(x.device, (x.shape[1],), x, *self.whitened)) is not None:
            return found
        out = x.new_empty(len(x), dtype=self.dtype)
        dtype = product_dtype(self._minimum_dtype, x.device)
        terms, axes = self._terms.to(dtype), None if self._axes is None else self._axes.to(dtype)
        for rows in chunks(len(x), self._width, x.device):
            exponents = self._exponents(x[rows], terms, axes)
            maximum = exponents.detach().amax(1, keepdim=True)
            # Terms that would be denormal are slow, and add nothing.
            total = exponents.sub_(maximum).clamp_(min=-100).exp2_().sum(1)
            out[rows] = total.log2() + maximum[:, 0]
        return out.mul_(math.log(2)).nan_to_num(nan=-torch.inf, neginf=-torch.inf)  # NaN: |x|^2 overflowed

    @cached_property
    def whitened(self) -> tuple[Tensor, ...]:
        """Means, matrices W and biases in float32: a base-2 exponent is `bias - |W (x - mean)|^2`."""
        means, directions, variances, noise = (part.double() for part in self._parameters)
        shrink = 1 - (1 + variances / noise[:, None]).rsqrt()
        identity = torch.eye(means.shape[1], dtype=means.dtype, device=means.device)
        whitening = identity - directions.mT @ (directions * shrink[..., None])
        whitening *= (2 * math.log(2) * noise[:, None, None]).rsqrt()
        return tuple(part.float().contiguous() for part in (means, whitening, self._bias))

    def _exponents(self, x: Tensor, terms: Tensor, axes: Tensor | None) -> Tensor:
        # One row per feature: torch vectorizes along the points, but not along three features.
        x = (x.T.contiguous().to(terms.dtype) - self._centre[:, None]) / self._scale
        affine = torch.cat([x, torch.ones_like(x[:1])])
        if axes is None:
            first, second = (x.index_select(0, side) for side in self._pairs)
            return torch.cat([first * second, affine]).T @ terms
        exponents = torch.cat([x.square().sum(0, keepdim=True), affine]).T @ terms
        return exponents + (affine.T @ axes).square().unflatten(1, (exponents.shape[1], -1)).sum(2)


def _agrees(kernel: Kernel, device: torch.device, features: int) -> bool:
    x, means = integer_matrix(107, features).split([70, 37])
    weights, variances, noise = integer_matrix(3, 37) + 1
    direction = torch.nn.functional.normalize(means + 1)
    gaussians = Gaussians(weights, means, direction[:, None], variances[:, None], noise)
    found = kernel(*(operand.to(device) for operand in (x, *gaussians.whitened)))
    return torch.allclose(found.cpu(), gaussians.log_mixture(x), rtol=1e-4, atol=1e-3)


KERNEL = KernelDispatch("sums.gaussians_triton", "log_mixture", _agrees)

"""
Correlation filters under the paper's cost-sensitive loss, for N targets at once.

A sample is a feature map (D, H, W) of a window around its target, and a filter has the same shape.
Correlation is circular, so the response to every shift of a sample is one product of spectra.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2


def compute_responses(filters: Tensor, spectra: Tensor) -> Tensor:
    """Return S_f{x}, (N, M, H, W), for M samples with `spectra` (N, M, D, H, W // 2 + 1)."""
    return irfft2((spectra * rfft2(filters).conj()[:, None]).sum(dim=2), filters.shape[2:])


def compute_modulation(residuals: Tensor) -> Tensor:
    """Return the paper's q: the squared `residuals` (..., H, W), relative to each map's maximum."""
    magnitudes = residuals.abs()
    return (magnitudes / magnitudes.amax(dim=(-2, -1), keepdim=True).clamp(min=1e-6)) ** 2


def solve_filters(
    filters: Tensor,
    spectra: Tensor,
    weights: Tensor,
    label: Tensor,
    penalty: Tensor,
    iteration_count: int,
) -> Tensor:
    """
    Return `filters` (N, D, H, W) after `iteration_count` conjugate gradient steps on
    sum(weights * (compute_responses(f, spectra) - label) ** 2) + sum((penalty * f) ** 2).

    Args:
        spectra: (N, M, D, H, W // 2 + 1) of the samples.
        weights: (N, M, H, W): each sample's alpha, times q squared.
        label, penalty: (H, W), the paper's y and w.
    """
    size = filters.shape[2:]

    def compute_gradient(f: Tensor, target: Tensor | float) -> Tensor:
        errors = rfft2(weights * (compute_responses(f, spectra) - target))
        return irfft2((spectra * errors.conj()[:, :, None]).sum(dim=1), size) + penalty**2 * f

    # A Jacobi preconditioner in the Fourier domain, where powers differ by orders of magnitude.
    powers = spectra.real.square() + spectra.imag.square()
    diagonal = (powers * weights.mean(dim=(2, 3))[:, :, None, None, None]).sum(dim=1)
    diagonal = diagonal + penalty.square().mean()
    return filters + _solve_conjugate_gradient(
        lambda f: compute_gradient(f, 0.0),
        -compute_gradient(filters, label),
        lambda f: irfft2(rfft2(f) / diagonal, size),
        iteration_count,
    )


def _solve_conjugate_gradient(
    apply_matrix: Callable[[Tensor], Tensor],
    residual: Tensor,
    precondition: Callable[[Tensor], Tensor],
    iteration_count: int,
) -> Tensor:
    """Solve `apply_matrix(x) = residual` from zero, independently for each index of axis 0."""

    def compute_dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)

    solution, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    energy = residual.new_ones(())
    for _ in range(iteration_count):
        preconditioned = precondition(residual)
        previous, energy = energy, compute_dot(residual, preconditioned)
        direction = preconditioned + energy / previous * direction
        change = apply_matrix(direction)
        step_size = energy / compute_dot(direction, change)
        solution, residual = solution + step_size * direction, residual - step_size * change
    return solution


def find_peaks(responses: Tensor) -> tuple[Tensor, Tensor]:
    """Return the peaks of `responses` (N, H, W): x and y offsets (N, 2), and values (N,)."""
    count, height, width = responses.shape
    peaks, positions = responses.flatten(1).max(dim=1)
    index, y, x = (
        torch.arange(count, device=positions.device),
        positions // width,
        positions % width,
    )
    before = torch.stack([responses[index, y, x - 1], responses[index, y - 1, x]], dim=1)
    after = torch.stack(
        [responses[index, y, (x + 1) % width], responses[index, (y + 1) % height, x]], dim=1
    )
    # Subpixel position: the vertex of the parabola through the peak and its neighbors.
    fraction = (after - before) / (2 * (2 * peaks[:, None] - before - after)).clamp(min=1e-6)
    size = responses.new_tensor([width, height])
    return (torch.stack([x, y], dim=1) + fraction + size / 2) % size - size / 2, peaks

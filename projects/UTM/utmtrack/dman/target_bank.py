import numpy as np
import torch
from torch import Tensor

from ..tracking.slot_bank import SlotBank
from .correlation_filter import compute_modulation, compute_responses, find_peaks, solve_filters
from .meta_arch import DMAN
from .options import FilterOptions
from .windows import CHANNEL_COUNT, WINDOW_SHAPE, WindowFeatures

PAIR_BATCH_SIZE = 512  # pairs of a detection and a track; bounds the memory used in a crowd


class TargetBank(SlotBank):
    """
    The appearance of the targets in S slots. Methods take `image` as floats (1, 3, H, W).

    Attributes:
        filters: (S, CHANNEL_COUNT, *WINDOW_SHAPE) correlation filters.
        spectra: ring buffers of the filters' training samples, as real and imaginary parts.
        spectra_counts: (S,) number of samples that each filter has received.
        samples: (S, track_length, positions, C) ring buffers of `DMAN.extract_features`.
        counts: (S,) number of those samples that each track has received.
    """

    def __init__(self, model: DMAN, options: FilterOptions) -> None:
        self.model = model
        self.options = options
        self.windows = WindowFeatures(options.penalty).to(model.device)
        zeros, (height, width) = model.pixel_mean.new_zeros, WINDOW_SHAPE
        self.filters = zeros(0, CHANNEL_COUNT, height, width)
        self.spectra = zeros(0, options.sample_count, CHANNEL_COUNT, height, width // 2 + 1, 2)
        self.spectra_counts = zeros(0, dtype=torch.long)
        feature_shape = len(model.spatial.theta), model.project.out_channels
        self.samples = zeros(0, model.track_length, *feature_shape)
        self.counts = zeros(0, dtype=torch.long)

    def locate_boxes(
        self, image: Tensor, slots: np.ndarray, predicted_boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `predicted_boxes` (N, 4) moved to their filters' peaks, and the peaks (N,)."""
        boxes = image.new_tensor(predicted_boxes)
        responses = compute_responses(self.filters[slots], self.windows(image, boxes)[:, None])
        shifts, peaks = find_peaks(responses[:, 0])
        pixel_shifts = self.windows.convert_to_pixels(shifts, boxes).cpu().numpy()
        return predicted_boxes + np.tile(pixel_shifts, 2), peaks.cpu().numpy()

    def reset_filters(self, slots: np.ndarray) -> None:
        """Clear the filters of recovered targets, which may have drifted onto an occluder."""
        self.filters[slots], self.spectra_counts[slots] = 0, 0

    def update_filters(self, image: Tensor, slots: np.ndarray, boxes: np.ndarray) -> None:
        """Replace each filter's oldest sample by the window around its box, and refit it."""
        options, windows, length = self.options, self.windows, self.options.sample_count
        indices = torch.as_tensor(slots, device=self.counts.device)
        counts = self.spectra_counts[indices]
        spectra = torch.view_as_complex(self.spectra)
        spectra[indices, counts % length] = windows(image, image.new_tensor(boxes))
        self.spectra_counts[indices] += 1

        positions = torch.arange(min(int(counts.max()) + 1, length), device=indices.device)
        ages = (counts[:, None] - positions) % length
        alpha = (1 - options.learning_rate) ** ages * (positions <= counts[:, None])
        weights = (alpha / alpha.sum(dim=1, keepdim=True))[:, :, None, None]
        filters, spectra = self.filters[indices], spectra[indices, : len(positions)]
        if options.cost_sensitive:
            costs = compute_modulation(compute_responses(filters, spectra) - windows.label) ** 2
            # The residuals of a new filter, which is zero, are not informative.
            weights = weights * costs.where(counts.view(-1, 1, 1, 1) > 0, 1.0)
        self.filters[indices] = solve_filters(
            filters, spectra, weights, windows.label, windows.penalty, options.iteration_count
        )

    def add_samples(self, slots: np.ndarray, features: Tensor) -> None:
        """Replace each track's oldest sample by its row of `features` (N, positions, C)."""
        self.samples[slots, self.counts[slots] % self.samples.shape[1]] = features
        self.counts[slots] += 1

    def compute_affinities(
        self, features: Tensor, indices: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        """Return the probabilities (P,) that `features[indices]` continue the tracks in `slots`."""
        device, length = self.counts.device, self.samples.shape[1]
        pairs = torch.as_tensor(np.column_stack([indices, slots]), device=device)
        logits = []
        for detections, tracks in (batch.unbind(dim=1) for batch in pairs.split(PAIR_BATCH_SIZE)):
            counts = self.counts[tracks, None]
            stored_counts = counts.clamp(max=length)
            # Oldest first; a short track repeats its samples.
            offsets = torch.arange(length, device=device) * stored_counts // length
            samples = self.samples[tracks[:, None], (counts - stored_counts + offsets) % length]
            logits.append(self.model.compare_tracks(features[detections], samples))
        return torch.cat(logits).sigmoid().cpu().numpy()

"""The features of the search window in which a target's correlation filter operates."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

WINDOW_SHAPE = (20, 12)  # rows and columns of histogram cells
WINDOW_SCALE = (1.5, 2.5)  # height and width of a window, relative to the target's box
CELL_SIZE = 3  # in resampled pixels
ORIENTATION_COUNT = 6
CHANNEL_COUNT = ORIENTATION_COUNT + 3
LABEL_STD = 0.8  # of the Gaussian target response, in cells


class WindowFeatures(nn.Module):
    """Histograms of oriented gradients and mean opponent colors. It has no learned weights."""

    def __init__(self, penalty: float) -> None:
        """`penalty` scales the spatial regularizer, which suppresses background weights."""
        super().__init__()
        angles = torch.arange(ORIENTATION_COUNT) * torch.pi / ORIENTATION_COUNT
        rows, columns = (torch.arange(n) - (n - 1) / 2 for n in WINDOW_SHAPE)
        y, x = (torch.fft.fftfreq(n) * n for n in WINDOW_SHAPE)
        # 1 on the outline of the ellipse that fits the target's box.
        radius = (2 * WINDOW_SCALE[0] * rows[:, None] / WINDOW_SHAPE[0]) ** 2
        radius = radius + (2 * WINDOW_SCALE[1] * columns / WINDOW_SHAPE[1]) ** 2
        constants = {
            "directions": torch.stack([angles.sin(), angles.cos()], dim=1),
            "opponents": torch.tensor([[0.3, 0.3, 0.3], [0.0, -1, 1], [1, -0.5, -0.5]]) / 64,
            "taper": torch.outer(
                *(torch.hann_window(n + 2, False)[1:-1].sqrt() for n in WINDOW_SHAPE)
            ),
            "label": torch.exp(-(y[:, None] ** 2 + x**2) / (2 * LABEL_STD**2)),
            "penalty": penalty * (0.2 + radius),
        }
        self.directions: Tensor
        self.opponents: Tensor
        self.taper: Tensor
        self.label: Tensor
        self.penalty: Tensor
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Return spectra (N, D, H, W // 2 + 1) around `boxes` (N, 4) in a float `image`."""
        centers, half_sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, self.get_window_sizes(boxes) / 2
        regions = torch.cat([centers - half_sizes, centers + half_sizes], dim=1)
        size = [CELL_SIZE * n for n in WINDOW_SHAPE]
        pixels = roi_align(image, [regions], size, sampling_ratio=2, aligned=True)

        gradients = torch.stack(torch.gradient(pixels.mean(dim=1), dim=(1, 2)), dim=1)
        energy = (self.directions @ gradients.flatten(2)).square().unflatten(2, size)
        edges = F.avg_pool2d(energy, CELL_SIZE)
        # Local contrast normalization; the constant keeps noise from being amplified.
        contrast = F.avg_pool2d(edges.mean(dim=1, keepdim=True), 3, 1, 1, count_include_pad=False)
        edges = (edges / (contrast + 4)).sqrt()
        colors = (self.opponents @ F.avg_pool2d(pixels, CELL_SIZE).flatten(2)).unflatten(
            2, WINDOW_SHAPE
        )

        features = torch.cat([edges, colors], dim=1)
        features = (features - features.mean(dim=(2, 3), keepdim=True)) * self.taper
        return torch.fft.rfft2(F.normalize(features.flatten(1), eps=1.0).view_as(features))

    def get_window_sizes(self, boxes: Tensor) -> Tensor:
        """Return the width and height (N, 2) of each box's window."""
        return (boxes[:, 2:] - boxes[:, :2]) * boxes.new_tensor(WINDOW_SCALE[::-1])

    def convert_to_pixels(self, shifts: Tensor, boxes: Tensor) -> Tensor:
        """Convert `shifts` (N, 2), x and y in cells of the windows of `boxes`, to pixels."""
        return shifts * self.get_window_sizes(boxes) / boxes.new_tensor(WINDOW_SHAPE[::-1])

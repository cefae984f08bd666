"""The parts of UTM that a back end runs."""

from torch import Tensor, nn

from ..modeling import UTM
from ..modeling.rpn import predict_anchors
from .backends import BACKENDS


class DenseLayers(nn.Module):
    """Pixel normalization, the backbone and, if `with_rpn` is set, the RPN's head."""

    def __init__(self, model: UTM, with_rpn: bool) -> None:
        super().__init__()
        self.model = model
        self.with_rpn = with_rpn

    def forward(self, images: Tensor) -> list[Tensor]:
        """
        Args:
            images: (N, H, W, 3) uint8 in the model's channel order, padded for the backbone.

        Returns:
            The feature maps of the ROI heads, channels last; then the logits (N, A) and deltas
            (N, A, 4) of all anchors, in the order of Detectron2's anchor generator.
        """
        model = self.model
        # Normalizing whole rows is faster than broadcasting along an axis of length 3.
        mean, std = (
            x.flatten().repeat(images.shape[2]) for x in (model.pixel_mean, model.pixel_std)
        )
        rows = (images.flatten(2).float() - mean) / std
        features = model.extract_features(rows.view(images.shape).permute(0, 3, 1, 2))
        outputs = [features[name].permute(0, 2, 3, 1) for name in model.roi_heads.feature_names]
        if self.with_rpn:
            outputs += predict_anchors(model.proposal_generator, features)
        return outputs


class BackendHead(nn.Module):
    """Runs a `head` that maps ROI features (N, C, H, W) to vectors on the named `backend`."""

    def __init__(self, head: nn.Module, backend: str) -> None:
        super().__init__()
        self.head = head
        self.backend = BACKENDS[backend](_ChannelsLastHead(head), dynamic_batch=True)

    def forward(self, roi_features: Tensor) -> Tensor:
        if len(roi_features) == 0:
            return self.head(roi_features)
        return self.backend(roi_features.permute(0, 2, 3, 1))[0]


class _ChannelsLastHead(nn.Module):
    """Takes ROI features in their memory layout (N, H, W, C), which avoids two copies."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, roi_features: Tensor) -> list[Tensor]:
        return [self.head(roi_features.permute(0, 3, 1, 2))]

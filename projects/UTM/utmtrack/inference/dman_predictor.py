import torch

from ..dman.options import DMANOptions
from ..dman.step import DMANState
from .predictor import Explanation, ObjectCrop, Predictor


class DMANPredictor(Predictor):
    """Runs DMAN. Its inputs are small crops, so it uses PyTorch with every back end."""

    needs_images = True

    def create_state(self, supported_classes: list[int]) -> DMANState:
        return DMANState(self.model, DMANOptions.from_config(self.cfg), supported_classes)

    def explain(self, detection: ObjectCrop, samples: list[ObjectCrop]) -> Explanation:
        model, crops = self.model, []
        for frame, boxes in (detection, *samples):
            image = model.convert_to_tensor(frame.image)
            crops.append(model.crop_boxes(image, image.new_tensor(boxes)))
        features = model.extract_features(torch.cat(crops))
        pairs = model.spatial(features[:1], features[1:])
        logits, weights = model.temporal(pairs.joint[None])
        row_count = -(-model.crop_size[0] // self.cfg.MODEL.DMAN.STRIDE)
        detection_map, sample_map = pairs.attention[0].unflatten(1, (row_count, -1)).cpu().numpy()
        return Explanation(
            f"DMAN: affinity {logits.sigmoid().item():.2f}",
            [
                ("its attention, given the first sample", detection, detection_map),
                ("the first sample's attention", samples[0], sample_map),
            ],
            weights[0].cpu().numpy(),
        )

"""UTM's training pass over a batch of B clips of T frames."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from .batching import pad_rows, sample_indices
from .box_ops import get_sizes
from .clip_tracklets import ClipTracklets, Identities, fill_empty_boxes
from .losses import average_losses
from .matching import Graph, compute_association_loss, get_pair_mask, match_graph_batch
from .proposals import Proposals, TrackletFeatures
from .stages import Stage
from .targets import GroundTruth, jitter_boxes

if TYPE_CHECKING:
    from .meta_arch import UTM

MAX_EMBEDDINGS = 48  # objects embedded in one frame
JITTERED_BOXES_PER_OBJECT = 4  # added to the proposals of the box head
PROPAGATION_PASSES = 2  # of the box head on tracklet proposals alone, in a model of any object
DETECTION_BOX_STD = 0.08  # given to the matcher, as a fraction of the box's size
LOSS_NAMES = [
    *("loss_rpn_cls", "loss_rpn_loc", "loss_cls", "loss_box_reg"),
    *("loss_same_identity", "loss_visibility", "loss_box_std"),
    *("loss_embedding_id", "loss_embedding_triplet", "loss_memory_id", "loss_memory_triplet"),
    "loss_association",
]

# Names and values of losses, each summed over the frames that it covers.
type LossTerms = Iterator[tuple[str, Tensor]]


class ClipBatch:
    """
    Runs the backbone and the RPN once on all frames, and the heads once for each time step.
    Frames are in time-major order: frame t of clip b has index t * B + b.
    """

    def __init__(self, model: "UTM", clips: list[dict[str, Any]]) -> None:
        """`clips` have the format that docs/model.md describes."""
        lengths = {len(clip["frames"]) for clip in clips}
        if len(lengths) != 1:
            raise ValueError(f"expected clips of one length, got lengths {sorted(lengths)}")
        self.model = model
        self.clip_count, self.length = len(clips), lengths.pop()
        self.frames = [clip["frames"][t] for t in range(self.length) for clip in clips]
        gt_instances = [frame["instances"] for frame in self.frames]
        classes = range(model.roi_heads.num_classes + 1)
        is_unlabelled = [[k in c.get("unlabelled_classes", ()) for k in classes] for c in clips]
        self.ground_truth = GroundTruth.from_instances(gt_instances, model.device)._replace(
            is_class_unlabelled=self._move_to_device(torch.tensor(is_unlabelled * self.length))
        )
        self.trains_branches = model.stage != Stage.ASSOCIATION
        self.trains_detection = [self.trains_branches and not c["identities_only"] for c in clips]
        clip_ids = self.ground_truth.ids.view(self.length, self.clip_count, -1).transpose(0, 1)
        self.tracklets = ClipTracklets(
            clip_ids.flatten(1), model.memory, min(model.memory_length, self.length)
        )

    def compute_losses(self) -> dict[str, Tensor]:
        """Return each of `LOSS_NAMES`, averaged over all frames."""
        terms = list(self._generate_terms())
        return average_losses(terms, LOSS_NAMES, len(self.frames), self.model.identity_loss)

    def run_dense_layers(self) -> tuple[dict[str, Tensor], Tensor, dict[str, Tensor]]:
        """
        Returns:
            The feature maps; the RPN's proposals (T * B, N, 4), which are empty in the frames that
            do not train detection; and its losses, summed over the other frames.
        """
        with torch.set_grad_enabled(self.trains_branches):
            images = self._preprocess_images()
            features = self.model.extract_features(images.tensor)
        indices = [i for i, is_used in enumerate(self.trains_detection * self.length) if is_used]
        if not indices:
            return features, self.ground_truth.boxes[:, :0], {}
        rpn = self.model.proposal_generator
        device_indices = self._move_to_device(torch.tensor(indices))
        proposals, losses = rpn(
            ImageList(images.tensor[: len(indices)], [images.image_sizes[i] for i in indices]),
            {name: features[name][device_indices] for name in rpn.in_features},
            [self.frames[i]["instances"] for i in indices],
        )
        boxes = pad_rows([image.proposal_boxes.tensor for image in proposals])
        padded = boxes.new_zeros(len(self.frames), *boxes.shape[1:])
        sums = {name: loss * len(indices) for name, loss in losses.items()}
        return features, padded.index_copy(0, device_indices, boxes), sums

    def _generate_terms(self) -> LossTerms:
        model = self.model
        features, rpn_boxes, rpn_losses = self.run_dense_layers()
        yield from rpn_losses.items()
        proposals = self._add_training_proposals(rpn_boxes)
        splits = {name: x.float().split(self.clip_count) for name, x in features.items()}

        objects: list[Identities] = []
        aggregates: list[Identities] = []
        for t in range(self.length):
            frames = slice(t * self.clip_count, (t + 1) * self.clip_count)
            ground_truth = self.ground_truth.select_images(frames)
            frame_features = {name: x[t] for name, x in splits.items()}
            tracklets = graph = None
            if t > 0:
                aggregates.append(self.tracklets.get_identities())
                tracklets = self.tracklets.sample_proposals(ground_truth)
                if model.stage >= Stage.ASSOCIATION:
                    graph = self.tracklets.sample_graph(ground_truth)
            if any(self.trains_detection):
                yield from self._generate_box_terms(
                    frame_features, proposals[frames], ground_truth, tracklets
                )
                if t > 0 and model.roi_heads.follows_any_object:
                    yield from self._generate_propagation_terms(frame_features, ground_truth)
            with torch.set_grad_enabled(self.trains_branches):
                embedded, boxes = self._embed_objects(frame_features, ground_truth, tracklets)
            objects.append(embedded)
            if graph is not None:
                yield "loss_association", self._compute_association_loss(embedded, boxes, graph)
        if self.trains_branches:
            yield from self._generate_identity_terms(objects, aggregates)

    def _preprocess_images(self) -> ImageList:
        """`GeneralizedRCNN.preprocess_image` with one normalization for each distinct size."""
        model, images = self.model, [frame["image"] for frame in self.frames]
        sizes = [tuple(image.shape[1:]) for image in images]
        multiple = max(model.backbone.size_divisibility, 1)
        padded_size = [-(-max(sides) // multiple) * multiple for sides in zip(*sizes, strict=True)]
        batch = model.pixel_mean.new_zeros(len(images), *padded_size, 3).permute(0, 3, 1, 2)
        for height, width in set(sizes):
            indices = [index for index, size in enumerate(sizes) if size == (height, width)]
            pixels = torch.stack([self._move_to_device(images[index]) for index in indices])
            normalized = (pixels - model.pixel_mean) / model.pixel_std
            batch[self._move_to_device(torch.tensor(indices)), :, :height, :width] = normalized
        return ImageList(batch, sizes)

    def _add_training_proposals(self, rpn_boxes: Tensor) -> Tensor:
        """Append the supplied detections and jittered objects to `rpn_boxes` (T * B, N, 4)."""
        gt_boxes = self.ground_truth.object_boxes.repeat(1, JITTERED_BOXES_PER_OBJECT, 1)
        detections = self._move_to_device(pad_rows([frame["detections"] for frame in self.frames]))
        boxes = torch.cat([rpn_boxes, detections, jitter_boxes(gt_boxes, 0.03, 0.6)[0]], dim=1)
        is_used = self._move_to_device(torch.tensor(self.trains_detection * self.length))
        return boxes * is_used[:, None, None]

    def _generate_box_terms(
        self,
        features: dict[str, Tensor],
        boxes: Tensor,
        ground_truth: GroundTruth,
        tracklets: TrackletFeatures | None,
    ) -> LossTerms:
        if tracklets is not None:
            is_used = self._move_to_device(torch.tensor(self.trains_detection))
            tracklets = tracklets._replace(boxes=tracklets.boxes * is_used[:, None, None])
        proposals = [
            Instances(frame["instances"].image_size, proposal_boxes=Boxes(image_boxes))
            for frame, image_boxes in zip(self.frames, boxes.unbind(), strict=False)
        ]
        _, losses = self.model.roi_heads(None, features, proposals, ground_truth, tracklets)
        yield from ((name, loss * sum(self.trains_detection)) for name, loss in losses.items())

    def _generate_propagation_terms(
        self, features: dict[str, Tensor], ground_truth: GroundTruth
    ) -> LossTerms:
        """More samples of the tracklets, which are few among a frame's other proposals."""
        no_boxes = ground_truth.boxes[:, :0]
        for _ in range(PROPAGATION_PASSES):
            tracklets = self.tracklets.sample_proposals(ground_truth)
            terms = self._generate_box_terms(features, no_boxes, ground_truth, tracklets)
            yield from ((name, loss / PROPAGATION_PASSES) for name, loss in terms)

    def _embed_objects(
        self,
        features: dict[str, Tensor],
        ground_truth: GroundTruth,
        tracklets: TrackletFeatures | None,
    ) -> tuple[Identities, Tensor]:
        """Embed jittered objects and update the memory. Also return their boxes (B, N, 4)."""
        gt_indices, is_valid = sample_indices(ground_truth.is_valid, MAX_EMBEDDINGS)
        objects = ground_truth.select_objects(gt_indices)
        boxes, _ = jitter_boxes(objects.boxes, 0.03, 0.15)
        if tracklets is not None:
            # An object that reappears has no tracklet nearby, so half are embedded without theirs.
            tracklets = TrackletFeatures(tracklets.boxes[:, ::2], tracklets.roi_features[:, ::2])
        indices = clip_indices, _ = is_valid.nonzero(as_tuple=True)
        embeddings, roi_features = self.model.roi_heads.embed_boxes(
            features, Proposals(boxes[indices], clip_indices), tracklets
        )
        with self._disable_autocast():
            self.tracklets.update_memory(
                clip_indices,
                objects.ids[indices],
                boxes[indices],
                embeddings,
                roi_features,
                objects.visibility[indices],
            )
        padded = embeddings.new_zeros(*is_valid.shape, embeddings.shape[1])
        return Identities(padded.index_put(indices, embeddings), objects.ids, is_valid), boxes

    def _compute_association_loss(
        self, objects: Identities, boxes: Tensor, tracklets: Graph
    ) -> Tensor:
        boxes = fill_empty_boxes(boxes)
        box_std = DETECTION_BOX_STD * get_sizes(boxes).repeat(1, 1, 2)
        detections = Graph(objects.embeddings, boxes, box_std, is_valid=objects.is_valid)
        with self._disable_autocast():
            return compute_association_loss(
                match_graph_batch(self.model.matcher, detections, tracklets),
                objects.ids[:, :, None] == self.tracklets.ids[:, None],
                get_pair_mask(detections, tracklets),
            ).sum()

    def _generate_identity_terms(
        self, objects: list[Identities], aggregates: list[Identities]
    ) -> LossTerms:
        """Triplets are mined in each clip: static images' ids are not unique across clips."""
        gallery = _concatenate_frames(objects)
        for name, frames in (("embedding", objects), ("memory", aggregates)):
            if frames:
                anchors = _concatenate_frames(frames)
                with self._disable_autocast():
                    cross_entropy, triplet = self.model.identity_loss(
                        *anchors[:2], *gallery[:2], anchors.is_valid, gallery.is_valid
                    )
                yield f"loss_{name}_id", cross_entropy.sum() * len(frames)
                yield f"loss_{name}_triplet", triplet.sum() * len(frames)

    def _disable_autocast(self) -> AbstractContextManager:
        """Half precision cannot resolve the differences between cosines of embeddings."""
        device_type = self.model.device.type
        is_supported = torch.amp.is_autocast_available(device_type)
        return torch.autocast(device_type, enabled=False) if is_supported else nullcontext()

    def _move_to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.model.device, non_blocking=True)


def _concatenate_frames(frames: list[Identities]) -> Identities:
    return Identities(*(torch.cat(field, dim=1) for field in zip(*frames, strict=True)))

"""UTM's training pass, and its batched operations against per-image references."""

import math

import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage
from torch.testing import assert_close
from torchvision.ops import nms

from model_helpers import (
    build_tiny_model,
    compute_losses,
    get_trained_modules,
    make_clip,
    make_ground_truth,
)
from utmtrack import InputError
from utmtrack.modeling import Stage, matching
from utmtrack.modeling.batching import pad_rows, sample_examples
from utmtrack.modeling.box_ops import is_nonempty, suppress_boxes
from utmtrack.modeling.clip_tracklets import ClipTracklets, fill_empty_boxes
from utmtrack.modeling.memory import AverageMemory
from utmtrack.modeling.targets import GroundTruth


@pytest.fixture
def model():
    return build_tiny_model()


def make_boxes(*shape):
    corners = 60 * torch.rand(*shape, 2)
    return torch.cat([corners, corners + 15 + 20 * torch.rand(*shape, 2)], dim=-1)


def test_each_stage_trains_its_own_modules(model):
    clips = [make_clip(0), make_clip(1, size=128), make_clip(2, identities_only=True)]
    branches = {"backbone", "proposal_generator", "box_head", "box_predictor", "quality_predictor"}
    branches |= {"iafe", "embedding_head", "identity_loss", "memory"}
    for model.stage, expected in [
        (Stage.BRANCHES, branches),
        (Stage.ASSOCIATION, {"matcher"}),
        (Stage.JOINT, branches | {"matcher"}),
    ]:
        assert get_trained_modules(model, clips) == expected


def test_identity_clips_train_no_detection(model):
    modules = get_trained_modules(model, [make_clip(0, identities_only=True)])
    assert "embedding_head" in modules and not modules & {"box_head", "proposal_generator"}


@pytest.mark.parametrize("case", ["empty", "empty first frame", "one identity", "all ignored"])
def test_degenerate_batches_give_a_finite_loss(model, case):
    clip = make_clip(0)
    for index, frame in enumerate(clip["frames"]):
        if case == "all ignored":
            frame["instances"].gt_ignore[:] = True
        elif case == "one identity":
            frame["instances"] = frame["instances"][:1]
        elif case == "empty" or index == 0:
            frame["instances"] = frame["instances"][:0]
    for model.stage in Stage:
        modules = get_trained_modules(model, [clip])
    assert "backbone" in modules


@pytest.mark.parametrize("length", [1, 3])
def test_autocast_gives_finite_gradients(model, length):
    with torch.autocast("cpu"):
        losses = compute_losses(model, [make_clip(0, length), make_clip(1, length)])
    sum(losses.values()).backward()
    assert model.backbone.detail.weight.grad.isfinite().all()


def test_clips_of_different_lengths_raise(model):
    with pytest.raises(ValueError, match=r"one length, got lengths \[2, 3\]"):
        model([make_clip(0, 2), make_clip(1, 3)])


@pytest.mark.parametrize(("visibility", "is_ignored"), [(1.0, True), (0.0, False)])
def test_ignore_regions_and_occluded_objects_are_never_background(model, visibility, is_ignored):
    boxes = torch.tensor([[10, 10, 30, 50], [11, 12, 30, 50], [60, 10, 80, 50.0]])
    gt_instances = make_ground_truth(boxes[:1])
    gt_instances.gt_visibility[:], gt_instances.gt_ignore[:] = visibility, is_ignored
    ground_truth = GroundTruth.from_instances([gt_instances], "cpu")
    labels = model.proposal_generator.sample_anchors(boxes, ground_truth, torch.full((1, 1, 2), 96))
    assert labels.tolist() == [[-1, -1, 0]]

    features, losses = {"p3": torch.rand(1, 16, 12, 12)}, []
    for count in (2, 3):
        proposals = [Instances((96, 96), proposal_boxes=Boxes(boxes[:count]))]
        losses.append(
            model.roi_heads(None, features, proposals, ground_truth)[1]["loss_cls"].item()
        )
    assert losses[0] == 0 and losses[1] == pytest.approx(math.log(2), abs=0.2)


def test_batched_rpn_equals_detectron2s():
    # With more samples than anchors, sampling is deterministic.
    options = "MODEL.PROPOSAL_GENERATOR.NAME", "IgnoreAwareRPN"
    rpn = build_tiny_model(*options, "MODEL.RPN.BATCH_SIZE_PER_IMAGE", 1000).proposal_generator
    torch.nn.init.normal_(rpn.rpn_head.anchor_deltas.weight, std=0.5)
    images = ImageList(torch.zeros(3, 3, 96, 96), [(96, 96)] * 3)
    inputs = images, {"p3": torch.randn(3, 16, 12, 12)}
    gt_instances = [make_ground_truth(make_boxes(count)) for count in (4, 0, 1)]
    with EventStorage():
        expected_proposals, expected_losses = RPN.forward(rpn, *inputs, gt_instances)
        proposals, losses = rpn(*inputs, gt_instances)
    assert_close(losses, expected_losses)
    for actual, expected in zip(proposals, expected_proposals, strict=True):
        boxes = actual.proposal_boxes.tensor
        assert_close(boxes[is_nonempty(boxes)], expected.proposal_boxes.tensor)


def test_batched_suppression_equals_nms():
    torch.manual_seed(0)
    boxes = make_boxes(10, 60)
    for image_boxes, is_kept in zip(boxes, suppress_boxes(boxes, 0.5), strict=True):
        assert is_kept.nonzero()[:, 0].equal(nms(image_boxes, -torch.arange(60.0), 0.5))


def test_sampling_obeys_the_counts_and_the_positive_fraction():
    is_positive = torch.arange(40) < torch.tensor([[0], [2], [30], [38]])
    is_sampled = sample_examples(is_positive, ~is_positive, torch.tensor([10, 10, 20, 20]), 0.25)
    assert (is_sampled & is_positive).sum(dim=1).tolist() == [0, 2, 5, 5]
    assert (is_sampled & ~is_positive).sum(dim=1).tolist() == [10, 8, 10, 2]


class CustomMatcher(matching.HungarianMatcher):
    def forward(self, detections, tracklets):
        return torch.mm(detections.embeddings, tracklets.embeddings.T)


@pytest.mark.parametrize("is_custom", [False, True])
def test_padded_graphs_give_the_affinities_and_loss_of_each_graph(model, is_custom):
    matcher = CustomMatcher(threshold=0, motion_weight=0) if is_custom else model.matcher

    def make_graph(count):
        embeddings = F.normalize(1 + 0.5 * torch.randn(count, 16), dim=1)
        return matching.Graph(embeddings, make_boxes(count), torch.full((count, 4), 20.0))

    def pad_graphs(graphs):
        embeddings, boxes, box_std = (pad_rows([graph[i] for graph in graphs]) for i in range(3))
        box_std = box_std.clamp(min=1)
        return matching.Graph(
            embeddings, fill_empty_boxes(boxes), box_std, None, is_nonempty(boxes)
        )

    sizes = [(4, 2), (2, 5), (0, 3)]
    graphs = [(make_graph(n), make_graph(m)) for n, m in sizes]
    batch = [pad_graphs(side) for side in zip(*graphs, strict=True)]
    affinities = matching.match_graph_batch(matcher, *batch)
    is_match, is_pair = torch.eye(4, 5, dtype=torch.bool), matching.get_pair_mask(*batch)
    losses = matching.compute_association_loss(affinities, is_match.expand(3, -1, -1), is_pair)
    for index, (n, m) in enumerate(sizes):
        expected = matcher(*graphs[index])
        assert_close(affinities[index, :n, :m], expected)
        masks = is_match[:n, :m], is_pair[index, :n, :m]
        assert_close(losses[index], matching.compute_association_loss(expected, *masks))


def test_clip_memory_aggregates_the_last_observations_of_each_clips_identities():
    torch.manual_seed(0)
    tracklets = ClipTracklets(torch.tensor([[7, 3, 7, -1], [7, 7, 7, 7]]), AverageMemory(), 3)
    clip_indices, ids = torch.tensor([0, 0, 1]), torch.tensor([7, 3, 7])
    history = torch.randn(5, 3, 8)
    for embeddings in history:
        observations = make_boxes(3), embeddings, torch.zeros(3, 1, 1, 1), torch.ones(3)
        tracklets.update_memory(clip_indices, ids, *observations)
    aggregates = tracklets.get_identities()
    assert aggregates.ids[aggregates.is_valid].tolist() == [3, 7, 7]
    expected = F.normalize(history[-3:].mean(dim=0), dim=1)[[1, 0, 2]]
    assert_close(aggregates.embeddings[aggregates.is_valid], expected)


def test_clip_longer_than_the_memory_trains_the_memory():
    model = build_tiny_model("MODEL.MEMORY.LENGTH", 3)
    assert "memory" in get_trained_modules(model, [make_clip(0, length=6)])


def test_unavailable_backbone_raises_one_clear_message(monkeypatch):
    def create_model(*_, **__):
        raise FileNotFoundError("no connection")

    monkeypatch.setattr("timm.create_model", create_model)
    with pytest.raises(InputError, match="`hf download timm/"):
        build_tiny_model()

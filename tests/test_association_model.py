"""The association model, its training examples and the matchers that can replace its matching."""

from itertools import islice

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, box_iou

from scenes import add_box_noise, make_linear_sequence
from tracking_helpers import assert_stable_ids
from utmtrack import Tracker
from utmtrack.checkpoint.association import read_association_model
from utmtrack.checkpoint.model_file import get_default_config
from utmtrack.data.association.clips import TrajectoryClip
from utmtrack.data.association.episodes import generate_simulated_episodes
from utmtrack.data.association.examples import collate_examples
from utmtrack.data.association.labeling import RolloutLabeler
from utmtrack.data.association.rendering import ClipRenderer
from utmtrack.data.association.rollouts import ReplayBuffer, generate_examples
from utmtrack.data.association.simulated_network import SimulatedFrame
from utmtrack.modeling import UTMAssociation
from utmtrack.modeling.association.losses import compute_offset_iou
from utmtrack.structures import Detections
from utmtrack.tracking.clock import FrameType
from utmtrack.tracking.learned_manager import LearnedTrackManager
from utmtrack.tracking.options import TrackerOptions

OPTIONS = TrackerOptions.from_config(get_default_config())


@pytest.fixture(scope="module")
def model():
    return read_association_model("association")


@pytest.fixture(scope="module", params=[0, 1], ids=["boxes", "simulated-network"])
def examples(request, model):
    rng = np.random.default_rng(0)
    episodes = generate_simulated_episodes(rng, None, 1, request.param)
    return list(islice(generate_examples(rng, model, episodes, OPTIONS), 10, 200, 16))


def convert_to_tensors(example):
    return example.convert_fields(torch.from_numpy)


def test_batch_loss_is_the_mean_loss_of_its_steps(examples):
    torch.manual_seed(0)
    model = UTMAssociation(dim=16, num_rounds=2)
    single_losses = [model(convert_to_tensors(example)) for example in examples]
    losses = model(convert_to_tensors(collate_examples(examples)))
    for name, loss in losses.items():
        expected = torch.stack([single[name] for single in single_losses]).mean()
        torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-5)
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


def test_pair_scores_are_independent_of_the_order_of_pairs(model, examples):
    graph = convert_to_tensors(collate_examples(examples)).graph
    order = torch.randperm(len(graph.pair_features), generator=torch.Generator().manual_seed(0))
    shuffled = graph._replace(
        **{name: x[order] for name, x in graph._asdict().items() if name.startswith("pair_")}
    )
    expected = model.score_pairs(graph)[0][-1][order]
    torch.testing.assert_close(model.score_pairs(shuffled)[0][-1], expected, atol=1e-3, rtol=1e-3)


def test_offset_iou_equals_torchvisions():
    first, second = torch.rand(2, 50, 4, generator=torch.Generator().manual_seed(0)) * 1.6 - 0.8
    boxes = [box_convert(x + torch.tensor([0, 0, 1, 1]), "cxcywh", "xyxy") for x in (first, second)]
    torch.testing.assert_close(compute_offset_iou(first, second), box_iou(*boxes).diagonal())


@torch.inference_mode()
def test_labels_follow_the_ground_truth_identities(model):
    state, labeler = LearnedTrackManager(model, OPTIONS), RolloutLabeler(2)
    gt_boxes = np.array([[100.0, 100, 140, 200], [400, 100, 440, 200]])

    def label_step(index, boxes, gt_boxes):
        count = len(boxes)
        detections = Detections(boxes, np.linspace(0.95, 0.9, count), *np.zeros((2, count), int))
        frame = SimulatedFrame((480, 640), False, index)
        _, step = state.record_step(frame, index / 10, detections, FrameType.KEYFRAME)
        graph, _, targets = labeler.label_step(step, gt_boxes, 0.1)
        pairs = np.c_[graph.pair_detections, graph.pair_tracklets][targets.is_match == 1]
        return pairs.tolist(), targets.has_gt_box.tolist()

    assert label_step(0, gt_boxes, gt_boxes) == ([], [1, 1])
    for index in range(1, 8):
        assert label_step(index, gt_boxes, gt_boxes) == ([[0, 0], [1, 1]], [1, 1])
    with_clutter = np.r_[gt_boxes[1:], [[250, 380, 400, 420]]]
    assert label_step(8, with_clutter, gt_boxes) == ([[0, 1]], [1, 1, 0])
    assert label_step(9, gt_boxes, gt_boxes[::-1])[0] == [[0, 1], [1, 0]]


def test_replay_buffer_is_bounded_and_reuses_each_example_as_configured():
    buffer, rng = ReplayBuffer(iter(range(10**6)), capacity=400, reuse=4), np.random.default_rng(0)
    batches = [buffer.sample(rng, 32) for _ in range(1000)]
    assert len(buffer.examples) == 400
    assert max(batches[-1]) == pytest.approx(32 * 1000 / 4, rel=0.05)


@pytest.mark.parametrize("name", ["GraphMatcher", "HungarianMatcher"])
def test_classical_matchers_decide_the_matches(network, name):
    scene = list(add_box_noise(make_linear_sequence(6)))
    tracker = Tracker(network.with_options(["MODEL.MATCHER.NAME", name]), fps=10)
    assert_stable_ids(tracker, scene)
    tracker.network.matcher.threshold = 100
    tracks = tracker.update(*scene[-1])
    assert (tracks.detection_index[tracks.ID <= 3] == -1).all()


def test_rendered_colors_change_suddenly_where_the_lighting_index_does():
    clip = TrajectoryClip.create(np.tile([20.0, 50, 80, 150], (40, 1, 1)), 0.1, (200, 400))
    changes, is_switch = [], []
    for seed in range(16):
        renderer = ClipRenderer(np.random.default_rng(seed), clip)
        colors = [renderer.render_frame(i).mean(axis=(0, 1)) for i in range(40)]
        changes += np.abs(np.diff(np.log(colors), axis=0)).max(axis=1).tolist()
        is_switch += (np.diff(renderer.lighting_indices) > 0).tolist()
    assert np.median(np.compress(is_switch, changes)) > 10 * np.median(changes)


def test_rendered_object_is_cropped_by_the_border_and_not_squeezed():
    def render_boxes(boxes):
        clip = TrajectoryClip.create(np.array(boxes, float)[:, None], 0.1, (200, 400))
        return ClipRenderer(np.random.default_rng(0), clip).render_frame(1)

    whole = [20, 50, 80, 150]
    clipped, amodal = (render_boxes([whole, [left, 50, 25, 150]]) for left in (0, -35))
    assert (clipped == amodal).all() and (clipped != render_boxes([whole, whole])).any()

"""DMAN's equations against plain loops, and its forward pass."""

import itertools
import math

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from scenes import make_block_sequence, make_linear_sequence, write_sequence
from utmtrack import Tracker, model_zoo
from utmtrack.data.clip_dataset import ClipDataset
from utmtrack.dman.attention import SpatialAttention, TemporalAttention
from utmtrack.dman.correlation_filter import (
    compute_modulation,
    compute_responses,
    find_peaks,
    solve_filters,
)
from utmtrack.dman.sampling import sample_tracks
from utmtrack.inference.build import build_predictor
from utmtrack.modeling import Stage


@pytest.mark.parametrize(("height", "width"), [(4, 6), (5, 3)])
def test_filter_solves_the_weighted_least_squares_problem(height, width):
    rng = np.random.default_rng(height)
    samples, start = (
        rng.normal(size=(2, 3, 2, height, width)),
        rng.normal(size=(2, 2, height, width)),
    )
    alpha, (label, penalty) = rng.random((2, 3)), 0.3 + rng.random((2, height, width))
    shifts = list(itertools.product(range(height), range(width)))

    expected = []
    for target_samples, target_alpha, target_start in zip(samples, alpha, start, strict=True):
        rows, targets = [np.diag(np.tile(penalty.ravel(), 2))], [np.zeros(2 * height * width)]
        for sample, weight in zip(target_samples, target_alpha, strict=True):
            shifted = np.array([np.roll(sample, (-y, -x), (1, 2)).ravel() for y, x in shifts])
            residuals = shifted @ target_start.ravel() - label.ravel()
            q = (abs(residuals) / abs(residuals).max()) ** 2
            rows.append(math.sqrt(weight) * q[:, None] * shifted)
            targets.append(math.sqrt(weight) * q * label.ravel())
        expected.append(np.linalg.lstsq(np.vstack(rows), np.concatenate(targets))[0])

    samples, start, alpha, label, penalty = map(
        torch.tensor, (samples, start, alpha, label, penalty)
    )
    spectra = torch.fft.rfft2(samples)
    weights = (
        alpha[:, :, None, None] * compute_modulation(compute_responses(start, spectra) - label) ** 2
    )
    solved = solve_filters(start, spectra, weights, label, penalty, iteration_count=80)
    np.testing.assert_allclose(solved.flatten(1), expected, atol=1e-6)


@pytest.mark.parametrize(("x", "y"), [(0.0, 0.0), (2.3, -4.4), (-0.4, 0.2)])
def test_peak_has_subpixel_precision(x, y):
    rows, columns = (torch.fft.fftfreq(n) * n for n in (20, 12))
    response = 1 - ((rows[:, None] - y) ** 2 + (columns - x) ** 2) / 50
    shifts, peaks = find_peaks(response[None])
    assert shifts[0].tolist() == pytest.approx([x, y], abs=1e-3) and peaks[0] == response.max()


@torch.no_grad()
def test_spatial_attention_equals_plain_loops():
    torch.manual_seed(0)
    module = SpatialAttention(position_count=5, channels=4, joint_dim=3, enabled=True)
    theta = module.theta.normal_()
    alpha, beta = torch.nn.functional.normalize(torch.randn(2, 5, 4), dim=2)
    pairs = module(alpha[None], beta[None])
    for side, (queries, keys) in enumerate([(alpha, beta), (beta, alpha)]):
        scores = [math.exp(sum(theta[j] * (x @ keys[j]) for j in range(5))) for x in queries]
        attention = [score / sum(scores) for score in scores]
        pooled = sum(a * x for a, x in zip(attention, queries, strict=True))
        assert pairs.attention[0, side].tolist() == pytest.approx(attention, abs=1e-5)
        torch.testing.assert_close(pairs.pooled[0, side], pooled / pooled.norm())
    module.enabled = False
    assert module(alpha, beta).attention.flatten().tolist() == pytest.approx([0.2] * 10)


@torch.no_grad()
def test_temporal_attention_equals_plain_loops():
    torch.manual_seed(0)
    module, joint = TemporalAttention(joint_dim=3, hidden_dim=4, enabled=True), torch.randn(1, 6, 3)
    states = module.lstm(joint)[0][0]
    scores = [math.exp(module.theta.weight[0] @ state) for state in states]
    pooled = sum(score / sum(scores) * state for score, state in zip(scores, states, strict=True))
    logits, attention = module(joint)
    assert attention[0].tolist() == pytest.approx([s / sum(scores) for s in scores], abs=1e-6)
    torch.testing.assert_close(logits, module.verify(pooled))


def test_training_tracks_contain_distractors():
    torch.manual_seed(0)
    ids = torch.arange(100) // 4
    crops, samples, track_ids = sample_tracks(ids, 8)
    assert (ids[crops] == track_ids).float().mean() == 0.5 and (samples != crops[:, None]).all()
    assert 0.1 < (ids[samples] != track_ids[:, None]).float().mean() < 0.25


def build_training_inputs(name, directory, *options):
    """Return the config `name`, two clips of the sequence in `directory`, and a random model."""
    torch.manual_seed(0)
    cfg = model_zoo.get_config(f"DMAN/{name}")
    cfg.merge_from_list(
        ["DATASETS.TRAIN", [str(directory)], "DATASETS.TRAIN_WEIGHTS", (), *options]
    )
    cfg.MODEL.DEVICE, cfg.MODEL.TIMM.PRETRAINED, cfg.INPUT.CLIP.LENGTH = "cpu", False, 2
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST, cfg.SEED = (128,), 128, 0
    dataset = ClipDataset(cfg)
    cfg.MODEL.EMBEDDING_HEAD.NUM_IDENTITIES = dataset.num_identities
    return cfg, [dataset[0], dataset[1]], build_model(cfg).train()


def get_trained_modules(model, clips):
    """Return the names of the top-level modules that receive a nonzero gradient."""
    model.zero_grad()
    loss = sum(model(clips).values())
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert loss.isfinite() and all(gradient.isfinite().all() for gradient in gradients.values())
    return {name.split(".")[0] for name, gradient in gradients.items() if gradient.any()}


@pytest.mark.parametrize("name", ["DMAN_R_50_MOT16.yaml", "DMAN_R_50_MOT17.yaml"])
def test_paper_config_trains_in_two_stages_and_tracks(name, tmp_path):
    scene = make_block_sequence(0, length=3, count=2)
    cfg, clips, model = build_training_inputs(name, write_sequence(tmp_path / "blocks", scene))
    assert model.spatial.theta.shape == (49,)
    model.stage = Stage.BRANCHES
    trained_modules = get_trained_modules(model, clips[:1])
    assert trained_modules == {"bottom_up", "project", "spatial", "identity_loss"}
    model.stage = Stage.ASSOCIATION
    assert get_trained_modules(model, clips[:1]) == {"temporal"}
    tracker = Tracker(build_predictor(cfg, model), fps=10)
    for frame, boxes in scene:
        assert tracker.update(frame, np.c_[boxes, [1, 0.9]]).ID.tolist() == [1, 2]


@pytest.mark.parametrize(("object_count", "is_ignored"), [(0, False), (1, False), (3, True)])
def test_degenerate_clips_give_a_finite_loss(object_count, is_ignored, tmp_path):
    directory = write_sequence(tmp_path / "blocks", make_block_sequence(0, length=3))
    _, clips, model = build_training_inputs(
        "DMAN-Lite.yaml", directory, "INPUT.WINDOW.ENABLED", False
    )
    for frame in clips[0]["frames"]:
        frame["instances"] = frame["instances"][:object_count]
        frame["instances"].gt_ignore[:] = is_ignored
    modules = get_trained_modules(model, clips[:1])
    # Without objects, the detections are the refinement head's negatives.
    assert ("temporal" in modules, "inspector" in modules) == (object_count == 1, not is_ignored)


def test_batch_runs_the_backbone_once_and_averages_the_losses_of_its_clips(tmp_path, monkeypatch):
    directory = write_sequence(tmp_path / "blocks", make_block_sequence(0, length=6))
    _, clips, model = build_training_inputs(
        "DMAN-Lite.yaml", directory, "INPUT.WINDOW.ENABLED", False
    )
    crops = {id(clip): model._sample_crops(clip) for clip in clips}
    monkeypatch.setattr(model, "_sample_crops", lambda clip: crops[id(clip)])
    calls = []
    model.bottom_up.register_forward_hook(lambda *_: calls.append(1))
    torch.manual_seed(0)
    losses = model(clips)
    assert len(calls) == 1
    torch.manual_seed(0)
    first, second = (model([clip]) for clip in clips)
    torch.testing.assert_close(losses, {name: (first[name] + second[name]) / 2 for name in first})


@torch.no_grad()
def test_eval_forward_embeds_the_supplied_detections_of_each_image():
    model, inputs = Tracker("dman", device="cpu").network.model, []
    for frame, rows in make_linear_sequence(6)[::5]:
        detections = Instances(frame.shape[:2], pred_boxes=Boxes(rows[:, :4]))
        image = torch.from_numpy(frame).permute(2, 0, 1).flip(0)
        inputs.append({"image": image, "detections": detections, "height": 288, "width": 384})
    outputs = model([inputs[0], {"image": image}, inputs[1]])
    first, empty, second = (output["instances"] for output in outputs)
    assert (first.pred_embeddings @ second.pred_embeddings.T).argmax(dim=1).tolist() == [0, 1, 2]
    assert second.pred_boxes.tensor.tolist() == (rows[:, :4] / 2).tolist()
    assert detections.pred_boxes.tensor.tolist() == rows[:, :4].tolist()
    assert len(empty) == 0 and set(empty.get_fields()) == set(first.get_fields())
    assert model([{"image": image}])[0]["instances"].pred_embeddings.shape == (0, 128)

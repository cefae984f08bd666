"""Each of the paper's equations aaffinitiest a version in plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close
from torchvision.ops import box_iou, roi_align

from utmtrack.checkpoint.model_file import get_default_config
from utmtrack.modeling import matching
from utmtrack.modeling.embedding_head import ConvEmbeddingHead
from utmtrack.modeling.iafe import IAFE, BoostingAttention, ErasingAttention
from utmtrack.modeling.losses import IdentityLoss
from utmtrack.modeling.memory import AverageMemory, LearnedMemory
from utmtrack.modeling.message_passing import CrossGraphMessagePassing
from utmtrack.modeling.pooler import GatherPooler
from utmtrack.modeling.proposals import Proposals, TrackletFeatures

C, H, W = 6, 5, 4
SHAPE = ShapeSpec(channels=C, height=H, width=W)
POSITIONS = list(itertools.product(range(H), range(W)))


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def randomize_parameters(module):
    for parameter in module.parameters():
        parameter.normal_(0, 0.4)
    return module


def make_unit_vectors(*shape):
    return F.normalize(torch.randn(*shape), dim=-1)


def make_graph(count):
    corners = 30 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + torch.tensor([40, 100])], dim=1)
    return matching.Graph(make_unit_vectors(count, 8), boxes, torch.full((count, 4), 20.0))


def compute_boosting_in_loops(module, feature, tracklet):
    result = torch.zeros(C, H, W)
    for y, x in POSITIONS:
        h = [
            math.exp(module.psi(feature[:, y, x]) @ module.phi(tracklet[:, v, u]))
            for v, u in POSITIONS
        ]
        for weight, (v, u) in zip(h, POSITIONS, strict=True):
            result[:, y, x] += weight * module.rho(tracklet[:, v, u]) / sum(h)
    return result


def compute_erasing_in_loops(module, feature, tracklet):
    correlation = torch.zeros(H, W)
    for y, x in POSITIONS:
        correlation[y, x] = feature[:, y, x] @ tracklet.mean(dim=(1, 2))
    blocks = itertools.product(range(H - 2), range(W - 2))
    y, x = max(blocks, key=lambda b: correlation[b[0] : b[0] + 3, b[1] : b[1] + 3].sum())
    mask = torch.ones(H, W)
    mask[y : y + 3, x : x + 3] = 0
    softmax = (correlation / C).exp() / (correlation / C).exp().sum()
    return feature * (H * W * softmax * mask) * module.gain[:, None, None]


@pytest.mark.parametrize(("boost", "erase"), [(True, True), (True, False), (False, True)])
def test_iafe_is_equations_1_to_5(boost, erase):
    iafe = IAFE(
        boosting=randomize_parameters(BoostingAttention(SHAPE, 3, False)) if boost else None,
        erasing=randomize_parameters(ErasingAttention(SHAPE)) if erase else None,
        iou_threshold=0.7,
    )
    # The proposals overlap two tracklets, one, and none.
    boxes = torch.tensor([[0, 0, 10, 20], [50, 0, 60, 20], [53, 0, 63, 20.0]])
    tracklet_boxes = torch.tensor([[0, 1, 10, 21], [1, 0, 11, 20], [50, 0, 60, 21.0]])
    features, roi_features = torch.randn(3, C, H, W), torch.randn(3, C, H, W)
    expected = features.clone()
    for i, k in itertools.product(range(3), range(3)):
        if box_iou(boxes, tracklet_boxes)[i, k] > 0.7:
            if boost:
                expected[i] += compute_boosting_in_loops(
                    iafe.boosting, features[i], roi_features[k]
                )
            if erase:
                expected[i] -= compute_erasing_in_loops(iafe.erasing, features[i], roi_features[k])
    assert not expected[0].equal(features[0]) and expected[2].equal(features[2])
    tracklets = TrackletFeatures(tracklet_boxes[None], roi_features.permute(0, 2, 3, 1)[None])
    actual = iafe(features, Proposals.from_list([boxes]), tracklets)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_initial_iafe_is_the_identity():
    cfg = get_default_config()
    cfg.MODEL.IAFE.DISPLACEMENT = True
    features, boxes = torch.randn(2, C, H, W), make_graph(2).boxes
    tracklets = TrackletFeatures(boxes[None], torch.randn(1, 2, H, W, C))
    assert IAFE(cfg, SHAPE)(features, Proposals.from_list([boxes], 2), tracklets).equal(features)


def test_displacement_projection_is_the_shift_of_the_tracklets_own_proposal():
    module = BoostingAttention(ShapeSpec(channels=H * W, height=H, width=W), H * W, True)
    for layer in (module.psi, module.phi):
        layer.weight.copy_(5 * torch.eye(H * W))
        layer.bias.zero_()
    module.cue.weight[:4] = torch.eye(4)
    tracklet = torch.eye(H * W).expand(2, -1, -1)
    projection = module(tracklet.roll(W, dims=1), tracklet, torch.tensor([True, False]))
    assert_close(projection[0, W:, :2], torch.tensor([-1.0, 0.0]).expand(H * W - W, 2))
    assert not projection[1].any()


def test_gather_pooler_is_roi_align():
    features = torch.randn(2, C, 12, 15)
    corners = 140 * torch.rand(2, 20, 2) - 30
    boxes = list(torch.cat([corners, corners + 1 + 60 * torch.rand(2, 20, 2)], dim=2))
    pooled = GatherPooler((H, W), 1 / 8, 2)(features, *Proposals.from_list(boxes)[:2])
    assert_close(pooled, roi_align(features, boxes, (H, W), 1 / 8, 2, aligned=True))


def test_embedding_is_equation_6():
    head, feature = (
        randomize_parameters(ConvEmbeddingHead(SHAPE, conv_dims=[3], dim=4)),
        torch.randn(C, H, W),
    )
    padded, rows, conv = F.pad(feature, (1, 1, 1, 1)), torch.zeros(3, H), head.convs[0]
    for c, (y, x) in itertools.product(range(3), POSITIONS):
        value = (conv.weight[c] * padded[:, y : y + 3, x : x + 3]).sum() + conv.bias[c]
        rows[c, y] += max(value, 0) / W
    expected = head.fc(rows.flatten())
    assert_close(head(feature[None])[0], expected / expected.norm())


def test_identity_losses():
    loss = IdentityLoss(dim=8, num_identities=3, margin=0.3, weight=1.0)
    vectors, ids = (
        make_unit_vectors(7, 8),
        torch.tensor([0, 0, 1, 1, 2, 9, 9]),
    )  # 9 is from a static image
    cross_entropy = triplet = 0
    for vector, identity in zip(vectors, ids, strict=True):
        if identity < 3:
            exponentials = [
                math.exp(16 * vector @ center / center.norm()) for center in loss.centers
            ]
            cross_entropy -= math.log(exponentials[identity] / sum(exponentials)) / 7
        distances = (vectors - vector).norm(dim=1).clamp(min=0.01)
        triplet += (
            max(distances[ids == identity].max() - distances[ids != identity].min() + 0.3, 0) / 7
        )
    expected = pytest.approx([cross_entropy, float(triplet)], abs=1e-4)
    assert list(map(float, loss(vectors, ids, vectors, ids))) == expected


@pytest.mark.parametrize("message_type", [1, 2, 3])
def test_message_passing_is_equation_7(message_type):
    module = randomize_parameters(CrossGraphMessagePassing(8, message_type, steps=3))
    detections, tracklets, iou = make_unit_vectors(3, 8), make_unit_vectors(4, 8), torch.rand(3, 4)

    def update_node(node, others, overlaps):
        message = sum(
            (node @ other + overlap if message_type == 3 else 1 / len(others)) * other
            for other, overlap in zip(others, overlaps, strict=True)
        )
        node = node + module.message_scale * message / message.norm()
        node = node + module.residual(node)
        return node / node.norm()

    detection_nodes, tracklet_nodes = list(detections), list(tracklets)
    for _ in range(0 if message_type == 1 else 3):
        detection_nodes, tracklet_nodes = (
            [update_node(node, tracklet_nodes, iou[i]) for i, node in enumerate(detection_nodes)],
            [
                update_node(node, detection_nodes, iou[:, j])
                for j, node in enumerate(tracklet_nodes)
            ],
        )
    assert_close(
        module(detections, tracklets, iou),
        (torch.stack(detection_nodes), torch.stack(tracklet_nodes)),
    )


def build_matcher(geometry, threshold=0.6):
    return matching.GraphMatcher(
        message_passing=CrossGraphMessagePassing(8, 1, 0),
        edge_weight=0.5,
        edge_geometry=geometry,
        threshold=threshold,
        motion_weight=0.0,
    )


@pytest.mark.parametrize("geometry", [0.0, 0.5])
def test_edge_support_is_the_product_with_the_affinity_matrix_of_equation_8(geometry):
    (detection_nodes, detection_boxes, *_), (tracklet_nodes, tracklet_boxes, *_) = (
        make_graph(4),
        make_graph(5),
    )
    rows, columns = (torch.rand(4, 5) < 0.7).nonzero(as_tuple=True)
    assignment, pairs, expected = torch.rand(len(rows)), list(zip(rows, columns, strict=True)), []
    for i, j in pairs:
        total = mass = 0
        for weight, (k, m) in zip(assignment, pairs, strict=True):
            if k != i and m != j:
                edges = (
                    torch.cat([detection_nodes[i], detection_nodes[k]]),
                    torch.cat([tracklet_nodes[j], tracklet_nodes[m]]),
                )
                offset = (
                    detection_boxes[i] - detection_boxes[k] - tracklet_boxes[j] + tracklet_boxes[m]
                )[:2] / 4000**0.5
                layout = ((2 * offset).cos() + (5 * offset).cos()).sum() / 4
                total += weight * (
                    (1 - geometry) * F.cosine_similarity(*edges, 0) + geometry * layout
                )
                mass += weight
        expected.append(float(total / max(mass, 1)))
    codes = matching.encode_offsets(detection_boxes[rows], tracklet_boxes[columns])
    cosines = (detection_nodes[rows] * tracklet_nodes[columns]).sum(dim=1)
    support = build_matcher(geometry).compute_edge_support(
        assignment, cosines, codes, (rows, columns), (4, 5)
    )
    assert support.tolist() == pytest.approx(expected, abs=1e-5)


def test_graph_matching_finds_the_optimum_of_equation_8_and_obeys_gamma():
    tracklets, order = make_graph(4), torch.randperm(4)
    embeddings = F.normalize(tracklets.embeddings[order] + 0.15 * torch.randn(4, 8), dim=1)
    detections = make_graph(4)._replace(embeddings=embeddings)

    def compute_objective(match):
        nodes = [(embeddings[i], tracklets.embeddings[j]) for i, j in enumerate(match)]
        edges = [
            (torch.cat([a, c]), torch.cat([b, d]))
            for (a, b), (c, d) in itertools.permutations(nodes, 2)
        ]
        return sum(F.cosine_similarity(a, b, 0) for a, b in nodes + edges)

    affinities = build_matcher(0.0)(detections, tracklets)
    best = max(itertools.permutations(range(4)), key=compute_objective)
    assert tuple(linear_sum_assignment(affinities.clamp(min=0), maximize=True)[1]) == best
    assert (affinities > 0).equal(embeddings @ tracklets.embeddings.T > 0.6)


def test_edges_separate_equal_embeddings_by_common_motion():
    embeddings = torch.eye(8)[[0, 0, 1, 2]]
    boxes = torch.tensor([[x, 0, x + 40, 100.0] for x in (0, 30, 200, 300)])
    tracklets = matching.Graph(embeddings, boxes, torch.full((4, 4), 30.0))
    moved = tracklets._replace(boxes=boxes + torch.tensor([30, 0, 30, 0]))
    affinities = build_matcher(1.0)(moved, tracklets)
    # The first detection lies exactly on the second tracklet, but all boxes moved equally.
    assert affinities[0, 0] > affinities[0, 1] + 0.05


def test_sinkhorn_and_the_weighted_cross_entropy():
    affinities, same = 0.3 * torch.rand(3, 4) - 0.15, torch.eye(3, 4, dtype=torch.bool)
    table = np.pad(np.exp(affinities.numpy() / matching.TEMPERATURE), (0, 1), constant_values=1)
    for _ in range(3):
        for i in range(3):
            table[i] /= table[i].sum()
        for j in range(4):
            table[:, j] /= table[:, j].sum()
    soft = torch.from_numpy(table[:3, :4])
    assert_close(matching.run_sinkhorn(affinities), soft)
    expected = -(soft[same].log().mean() + (1 - soft[~same]).log().mean()) / 2
    assert_close(
        matching.compute_association_loss(affinities, same, torch.ones_like(same)), expected
    )


@pytest.mark.parametrize("learned", [True, False])
def test_memory_is_equation_9(learned):
    memory = randomize_parameters(LearnedMemory(dim=8)) if learned else AverageMemory()
    embeddings, roi_features, visibility = (
        make_unit_vectors(2, 5, 8),
        torch.randn(2, 5, C, H, W),
        torch.rand(2, 5),
    )
    counts = [5, 2]
    vectors, merged = memory(
        embeddings, roi_features, visibility, torch.arange(5) < torch.tensor(counts)[:, None]
    )
    for j, count in enumerate(counts):
        mean = F.normalize(embeddings[j, :count].sum(dim=0), dim=0)
        weights = [
            max(memory.theta(torch.cat([embeddings[j, t] * mean, visibility[j, t, None]])), 0)
            + 0.01
            if learned
            else 1
            for t in range(count)
        ]
        vector = sum(w * embeddings[j, t] for t, w in enumerate(weights))
        assert_close(vectors[j], vector / vector.norm())
        assert_close(
            merged[j], sum(w * roi_features[j, t] for t, w in enumerate(weights)) / sum(weights)
        )

"""UTM-Lite as a LazyConfig, which fine-tunes the shipped weights. See docs/training.md."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from detectron2.layers import ShapeSpec
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator import StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import CosineParamScheduler

from utmtrack.data.augmentation import RandomObjectCrop, RandomPhotometricDistortion
from utmtrack.data.clip_dataset import ClipDataset
from utmtrack.data.mapper import ClipMapper
from utmtrack.data.train_loader import ClipLoader
from utmtrack.data.video_loader import VideoLoader
from utmtrack.engine.optimizer import build_adamw
from utmtrack.evaluation.evaluator import TrackingEvaluator
from utmtrack.modeling import UTM, QualityRPN, UTMROIHeads
from utmtrack.modeling.backbone import TimmBackbone
from utmtrack.modeling.embedding_head import ConvEmbeddingHead
from utmtrack.modeling.iafe import IAFE, BoostingAttention, ErasingAttention
from utmtrack.modeling.losses import IdentityLoss
from utmtrack.modeling.matching import LearnedMatcher
from utmtrack.modeling.memory import LearnedMemory
from utmtrack.modeling.message_passing import CrossGraphMessagePassing
from utmtrack.modeling.pooler import GatherPooler

CLASS_NAMES = ["person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck"]
CHANNELS, STRIDE, EMBEDDING_DIM = 96, 8, 128
_roi_shape = L(ShapeSpec)(channels=CHANNELS, height=7, width=5)

model = L(UTM)(
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
    input_format="RGB",
    backbone=L(TimmBackbone)(
        name="mobilenetv3_large_100.ra_in1k",
        pretrained=False,
        out_channels=CHANNELS,
        num_conv=1,
        freeze_at=3,
    ),
    proposal_generator=L(QualityRPN)(
        in_features=["p3"],
        head=L(StandardRPNHead)(in_channels=CHANNELS, num_anchors=12, conv_dims=[48]),
        anchor_generator=L(DefaultAnchorGenerator)(
            sizes=[[16, 28, 50, 92, 170, 310]], aspect_ratios=[[2.5, 0.75]], strides=[STRIDE]
        ),
        anchor_matcher=L(Matcher)(
            thresholds=[0.3, 0.5], labels=[0, -1, 1], allow_low_quality_matches=True
        ),
        box2box_transform=L(Box2BoxTransform)(weights=[1.0, 1.0, 1.0, 1.0]),
        batch_size_per_image=256,
        positive_fraction=0.5,
        pre_nms_topk=(400, 2000),
        post_nms_topk=(48, 400),
        nms_thresh=0.5,
        min_box_size=2,
        loss_weight={"loss_rpn_cls": 6.0, "loss_rpn_loc": 3.0},
    ),
    roi_heads=L(UTMROIHeads)(
        num_classes=len(CLASS_NAMES),
        num_tracked_classes=len(CLASS_NAMES),
        batch_size_per_image=64,
        positive_fraction=0.45,
        iou_threshold=0.45,
        follows_any_object=True,
        proposal_matcher=L(Matcher)(thresholds=["${...iou_threshold}"], labels=[0, 1]),
        roi_shape=_roi_shape,
        box_in_features=["p3"],
        box_pooler=L(GatherPooler)(output_size=(7, 5), scale=1 / STRIDE, sampling_ratio=2),
        box_head=L(FastRCNNConvFCHead)(input_shape=_roi_shape, conv_dims=[96], fc_dims=[256, 256]),
        box_predictor=L(FastRCNNOutputLayers)(
            input_shape=L(ShapeSpec)(channels=256),
            box2box_transform=L(Box2BoxTransform)(weights=[10.0, 10.0, 5.0, 5.0]),
            num_classes="${..num_classes}",
            cls_agnostic_bbox_reg=True,
            test_score_thresh=0.05,
        ),
        iafe=L(IAFE)(
            boosting=L(BoostingAttention)(shape=_roi_shape, key_dim=32, displacement=True),
            erasing=L(ErasingAttention)(shape=_roi_shape),
            iou_threshold=0.7,
        ),
        embedding_in_features=["p3"],
        embedding_head=L(ConvEmbeddingHead)(
            input_shape=_roi_shape, conv_dims=[96], dim=EMBEDDING_DIM
        ),
    ),
    memory=L(LearnedMemory)(dim=EMBEDDING_DIM),
    matcher=L(LearnedMatcher)(
        message_passing=L(CrossGraphMessagePassing)(dim=EMBEDDING_DIM, message_type=3, steps=3),
        edge_weight=0.3,
        edge_geometry=0.5,
        threshold=0.64,
        motion_weight=0.06,
    ),
    # Training sets num_identities from the data.
    identity_loss=L(IdentityLoss)(dim=EMBEDDING_DIM, num_identities=0, margin=0.3, weight=0.2),
)

# Overrides of the CfgNode keys that tracking reads.
tracker = {
    "MODEL": {"ROI_HEADS": {"CLASS_NAMES": CLASS_NAMES}},
    "INPUT": {"MIN_SIZE_TEST": 608, "MAX_SIZE_TEST": 1088},
    "TRACKER": {
        "CLASSES": ["person"],
        "LOOK_SCALE": 0.73,
        "RPN_SCORE": 0.3,
        "RPN_REFINE_TWICE": False,
        "RPN_WEIGHT": 1.0,
        "RPN_ODDS": -1.5,
    },
}

dataloader = {
    "train": L(ClipLoader)(
        dataset=L(ClipDataset)(
            names=[],
            class_names=CLASS_NAMES[:1],  # the first classes of the model that the data has
            mapper=L(ClipMapper)(
                crop_sampler=L(RandomObjectCrop)(
                    size=288,
                    max_height=672,
                    max_width=480,
                    scale_range=(0.55, 1.6),
                    min_size_test="${tracker.INPUT.MIN_SIZE_TEST}",
                    max_size_test="${tracker.INPUT.MAX_SIZE_TEST}",
                ),
                augmentations=[L(RandomPhotometricDistortion)(), L(T.RandomFlip)()],
                image_format="${model.input_format}",
                min_visibility=0.1,
            ),
            clip_length=3,
            seed="${train.seed}",
        ),
        total_batch_size=4,
        num_workers=4,
    ),
    "test": L(VideoLoader)(dataset_name=None, num_workers=4),
    "evaluator": L(TrackingEvaluator)(output_dir="${train.output_dir}/inference"),
}

# Training sets `model`.
optimizer = L(build_adamw)(
    model=None, lr=0.0004, weight_decay=0.05, backbone_lr_factor=0.4, max_grad_norm=5.0
)

lr_multiplier = L(WarmupParamScheduler)(
    scheduler=L(CosineParamScheduler)(start_value=1.0, end_value=0.0),
    warmup_factor=0.001,
    warmup_length=0.1,
)

train = {
    "init_checkpoint": "utm://utm-lite",
    "output_dir": "output/lazy",
    "max_iter": 300,
    "seed": 2,
    "amp": {"enabled": True},
    "checkpointer": {"period": 100},
    "log_period": 20,
}

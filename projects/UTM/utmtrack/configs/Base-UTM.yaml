# The paper's model: Faster R-CNN with ResNet-101 and FPN, from Detectron2's COCO checkpoint.
# L, lambda_iou, gamma and eta are the defaults of add_utm_config.
MODEL:
  META_ARCHITECTURE: UTM
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_101_FPN_3x/137851257/model_final_f6e8b1.pkl
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    DEPTH: 101
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
    ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
  PROPOSAL_GENERATOR:
    NAME: IgnoreAwareRPN
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    NAME: UTMROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    # The head keeps COCO's 80 classes, so that the checkpoint loads. Only its first class is tracked.
    NUM_CLASSES: 80
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
  MATCHER:
    MOTION_GATE: False
  TRACK_MANAGER:
    NAME: PaperTrackManager
DATASETS:
  PRETRAIN: [market1501, cuhk03]
INPUT:
  MIN_SIZE_TRAIN: (640, 672, 704, 736, 768, 800)
  MAX_SIZE_TRAIN: 1344
  MIN_SIZE_TEST: 768
  MAX_SIZE_TEST: 1344
SOLVER:
  # Adam at 0.002, halved every 3 of 30 epochs, 2 clips a batch. The paper does not say how the
  # epochs are divided among its stages; here they get 20, 2 and 8. Each benchmark's config
  # turns this into iterations.
  IMS_PER_BATCH: 2
  BASE_LR: 0.002
  GAMMA: 0.5
  WEIGHT_DECAY: 0.0
  # Not in the paper: 0.002 would destroy the backbone's pre-trained features.
  BACKBONE_LR_FACTOR: 0.05
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 5.0
TRACKER:
  DETECT_SECONDS: 0.2
  BUILTIN_SECONDS: 0.0
  LOOK_SECONDS: 0.0
VERSION: 2

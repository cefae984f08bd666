from detectron2.config import CfgNode as CN

# Keys of UTM 0.1.0 whose rules the association model replaced.
REMOVED_KEYS = frozenset(
    f"TRACKER.{name}"
    for name in """
    ACCELERATION CARRY_ODDS CARRY_SECONDS CLASS_PENALTY COAST_SPREAD DETECTION_NMS
    DETECTION_ODDS DETECTOR_SPREAD DETECTOR_WEIGHT DOUBT_PENALTY DUPLICATE_COSINE FLOW_SPREAD
    FOREIGN_ODDS GLANCE_IOU GLANCE_SPREAD HASTY_IOU HIDDEN_CLARITY MAX_SPREAD MIN_ODDS
    MISS_WEIGHT NETWORK_WEIGHT OUTSIDE_PENALTY OVERLAP_GAIN OVERLAP_ODDS RAW_BOX_SHARE
    START_ODDS START_PACE START_SPEED SWERVE TRACK_NMS TURN_SPREADS UNSEEN_PENALTY
    UNSEEN_SECONDS WALKING_PACE WANDER
    """.split()  # noqa: SIM905
)


def add_utm_config(cfg: CN) -> None:
    """Add UTM's keys to a Detectron2 config. Where UTM's paper gives a value, it is the default."""
    _add_model_config(cfg)
    _add_training_config(cfg)
    _add_tracker_config(cfg)
    _add_association_config(cfg)
    _add_dman_config(cfg)
    for key in REMOVED_KEYS:
        cfg.register_deprecated_key(key)


def _add_model_config(cfg: CN) -> None:
    # Names of the tracked classes. They are the first classes of the box head, which may have
    # more, so a COCO head tracks people unchanged. Empty: the classes of the training data.
    cfg.MODEL.ROI_HEADS.CLASS_NAMES = ["person"]
    # Train the heads to follow and embed objects of any class, and let every tracklet propose a
    # box. False: only those of CLASS_NAMES. It needs ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG.
    cfg.MODEL.ROI_HEADS.ANY_OBJECT = False
    # (height, width) of ROI features. Empty: a square of POOLER_RESOLUTION.
    cfg.MODEL.ROI_BOX_HEAD.POOLER_SHAPE = []

    # Convolutions that OpenVINO runs in int8, as (name, minimum input, maximum input). The trainer
    # calibrates them for the model file.
    cfg.MODEL.INT8_RANGES = []

    # The crop backbone, which runs on supplied boxes in place of the backbone: a file of
    # tools/distill_crop_backbone.py. The default applies only to the shipped weights. Empty: none.
    cfg.MODEL.CROP_BACKBONE = "utm-lite-crops"

    # Options of `build_timm_backbone`.
    cfg.MODEL.TIMM = CN()
    # Name of a timm model that has feature maps at strides 4 to 32.
    cfg.MODEL.TIMM.NAME = "mobilenetv3_large_100.ra_in1k"
    # Initialize from the model hub's ImageNet weights, unless MODEL.WEIGHTS is set.
    cfg.MODEL.TIMM.PRETRAINED = True
    # Number of channels of the single output feature map, "p3".
    cfg.MODEL.TIMM.OUT_CHANNELS = 96
    # Number of residual 3x3 convolutions on that feature map.
    cfg.MODEL.TIMM.NUM_CONV = 0

    # Identity-Aware Feature Enhancement (Eq 1 to 5).
    cfg.MODEL.IAFE = CN()
    # Enable boosting attention (Eq 2).
    cfg.MODEL.IAFE.BOOSTING = True
    # Enable erasing attention (Eq 4, 5).
    cfg.MODEL.IAFE.ERASING = True
    # Add a projection of the displacement that boosting attention measures between a tracklet and
    # its proposal to the ROI features. Not in the paper.
    cfg.MODEL.IAFE.DISPLACEMENT = False
    # A tracklet enhances the proposals whose IoU with it exceeds this value (lambda_iou, Eq 3).
    cfg.MODEL.IAFE.IOU_THRESHOLD = 0.7
    # Number of output channels of the projections psi and phi (Eq 2).
    cfg.MODEL.IAFE.KEY_DIM = 64

    # The embedding branch (Eq 6).
    cfg.MODEL.EMBEDDING_HEAD = CN()
    # A name in EMBEDDING_HEAD_REGISTRY.
    cfg.MODEL.EMBEDDING_HEAD.NAME = "ConvEmbeddingHead"
    # Number of output channels of each 3x3 convolution.
    cfg.MODEL.EMBEDDING_HEAD.CONV_DIMS = [256, 256]
    # Compute embeddings from a second backbone, as trackers with a separate re-identification
    # network do (Table 3). Disable IAFE with it, since IAFE couples the two branches.
    cfg.MODEL.EMBEDDING_HEAD.SEPARATE_BACKBONE = False
    # Dimension of an embedding.
    cfg.MODEL.EMBEDDING_HEAD.DIM = 256
    # Number of classes of the identity classifier. The trainer sets it from the training data.
    cfg.MODEL.EMBEDDING_HEAD.NUM_IDENTITIES = 0
    # Margin of the triplet loss, on Euclidean distances between unit vectors.
    cfg.MODEL.EMBEDDING_HEAD.TRIPLET_MARGIN = 0.3
    # Weight of the identity losses relative to the detection losses.
    cfg.MODEL.EMBEDDING_HEAD.LOSS_WEIGHT = 0.2

    # Memory aggregation (Eq 9).
    cfg.MODEL.MEMORY = CN()
    # "LearnedMemory", "AverageMemory" or another name in MEMORY_REGISTRY.
    cfg.MODEL.MEMORY.NAME = "LearnedMemory"
    # Maximum number of observations stored for each tracklet (eta).
    cfg.MODEL.MEMORY.LENGTH = 30

    # The identity association branch (Eq 7, 8).
    cfg.MODEL.MATCHER = CN()
    # The matcher on keyframes: "LearnedMatcher" (the association model), "GraphMatcher",
    # "HungarianMatcher" or another name in MATCHER_REGISTRY.
    cfg.MODEL.MATCHER.NAME = "GraphMatcher"
    # Node aggregation rule of Eq 7: 1 (none), 2 (mean) or 3 (weighted).
    cfg.MODEL.MATCHER.MESSAGE_TYPE = 3
    # Number of cross-graph message passing steps (L).
    cfg.MODEL.MATCHER.MESSAGE_STEPS = 3
    # Minimum affinity of a match (gamma).
    cfg.MODEL.MATCHER.THRESHOLD = 0.6
    # Weight of edge similarity relative to node similarity.
    cfg.MODEL.MATCHER.EDGE_WEIGHT = 0.3
    # Fraction of the edge similarity that compares relative positions. Not in the paper.
    cfg.MODEL.MATCHER.EDGE_GEOMETRY = 0.0
    # Weight of the motion model's log-likelihood in the node affinity. Not in the paper.
    cfg.MODEL.MATCHER.MOTION_WEIGHT = 0.0
    # Exclude the pairs that the motion model finds implausible. Not in the paper.
    cfg.MODEL.MATCHER.MOTION_GATE = True

    cfg.MODEL.TRACK_MANAGER = CN()
    # What starts, reports and ends tracks: "LearnedTrackManager" (the association model),
    # "PaperTrackManager" (Tracktor's rules) or another name in TRACK_MANAGER_REGISTRY.
    cfg.MODEL.TRACK_MANAGER.NAME = "LearnedTrackManager"
    # PaperTrackManager: minimum box head score of a candidate.
    cfg.MODEL.TRACK_MANAGER.SCORE_THRESHOLD = 0.5
    # PaperTrackManager: IoU threshold of non-maximum suppression among the tracklets' boxes.
    cfg.MODEL.TRACK_MANAGER.TRACK_NMS = 0.6
    # PaperTrackManager: IoU at which those boxes or other detections suppress a detection.
    cfg.MODEL.TRACK_MANAGER.DETECTION_NMS = 0.3


def _add_training_config(cfg: CN) -> None:
    # Datasets of the pre-training stage: re-identification crops, or static images with boxes.
    cfg.DATASETS.PRETRAIN = ()
    # Relative sampling weight of each dataset of DATASETS.TRAIN. Empty: equal weights.
    cfg.DATASETS.TRAIN_WEIGHTS = ()
    # Name prefixes of the videos to exclude from training. Each must match at least one video.
    cfg.DATASETS.LEAVE_OUT = ()

    # Training examples are clips, so SOLVER.IMS_PER_BATCH counts clips.
    cfg.INPUT.CLIP = CN()
    # Number of frames in a clip. A frame's tracklets are built from the preceding frames.
    cfg.INPUT.CLIP.LENGTH = 3
    # (minimum, maximum) seconds between consecutive frames of a clip, sampled log-uniformly.
    cfg.INPUT.CLIP.GAP = (0.05, 1.5)
    # Objects whose visible fraction is at most this value are neither foreground nor background.
    cfg.INPUT.CLIP.MIN_VISIBILITY = 0.1
    # Apply random photometric distortion: exposure, white balance, saturation and blur.
    cfg.INPUT.CLIP.COLOR_JITTER = True
    # Probability that moving objects are pasted into a clip. They are cut out of the training
    # images that have an instance mask.
    cfg.INPUT.CLIP.PASTE_PROBABILITY = 0.0

    # Random crops around objects.
    cfg.INPUT.WINDOW = CN()
    # Train on crops instead of whole frames resized to INPUT.MIN_SIZE_TRAIN.
    cfg.INPUT.WINDOW.ENABLED = False
    # Side of a crop in pixels, and of a mosaic of re-identification images.
    cfg.INPUT.WINDOW.SIZE = 352
    # Maximum height to which a crop grows to contain a tall object. A taller one is scaled down.
    cfg.INPUT.WINDOW.MAX_HEIGHT = 0
    # Maximum width to which a crop grows to contain a wide object. A wider one is scaled down.
    cfg.INPUT.WINDOW.MAX_WIDTH = 0
    # (minimum, maximum) scale of a crop, relative to the frame resized to INPUT.MIN_SIZE_TEST.
    cfg.INPUT.WINDOW.ZOOM = (0.5, 1.7)

    # Iterations at which pre-training, stage 1 (detection, embedding, memory) and stage 2
    # (association only) end. Stage 3 (all modules) continues to MAX_ITER.
    cfg.SOLVER.STAGE_ENDS = (0, 0, 0)
    # Learning rate of the backbone's pre-trained layers, relative to BASE_LR.
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0

    # Test in public mode, with each sequence's det/det.txt. False: private mode, with the RPN.
    cfg.TEST.PUBLIC_DETECTIONS = True


def _add_tracker_config(cfg: CN) -> None:
    # The keyframe schedule and track management. Times are seconds of video.
    cfg.TRACKER = CN()

    # Names of the model's classes that a detector reports unless others are requested, and that a
    # gallery identifies. Empty, or none of the model's: all.
    cfg.TRACKER.CLASSES = []

    # Maximum interval between two runs of an external detector, unless --detect-every is given.
    cfg.TRACKER.DETECT_SECONDS = 0.4
    # Maximum interval between two runs of the builtin detector.
    cfg.TRACKER.BUILTIN_SECONDS = 0.28
    # Maximum interval between two keyframes, on which the network runs, with any other detector.
    cfg.TRACKER.LOOK_SECONDS = 0.18
    # Scale of the network's input on those keyframes, relative to the test size, for a model
    # without a crop backbone. Refining and embedding boxes needs fewer pixels than detecting them.
    cfg.TRACKER.LOOK_SCALE = 1.0
    # Expected errors per track, from ambiguous matches, missed detections and new objects, above
    # which the intervals are halved. Twice this value divides them by three, and so on. For an
    # external detector, three times the rise since its last run counts instead.
    cfg.TRACKER.MAX_UNCERTAINTY = 0.2

    # Minimum score of a supplied box, if the scores are probabilities. A score of 0 is kept.
    cfg.TRACKER.MIN_DETECTOR_SCORE = 0.05
    # IoU threshold of non-maximum suppression among supplied detections.
    cfg.TRACKER.DUPLICATE_IOU = 0.9
    # Minimum objectness of the builtin detector's proposals.
    cfg.TRACKER.RPN_SCORE = 0.4
    # Pass those proposals through the box head twice, which helps unless the RPN is well trained.
    cfg.TRACKER.RPN_REFINE_TWICE = True
    # Weight of the objectness logit, relative to the box head's, in the builtin detector's score.
    cfg.TRACKER.RPN_WEIGHT = 0.0
    # Bias of that weighted sum, in log-odds. Boxes for which the result is negative are dropped.
    cfg.TRACKER.RPN_ODDS = -2.3

    # Minimum probability of a match. Higher values give fewer wrong links and more new ids.
    cfg.TRACKER.MATCH_THRESHOLD = 0.2
    # Minimum probability that a box is on an object to report it. Higher values favour precision.
    cfg.TRACKER.REPORT_THRESHOLD = 0.45
    # Minimum probability that a box is on an object which has no track yet, to give it a new id.
    cfg.TRACKER.START_THRESHOLD = 0.6
    # Time after its last observation for which a tracklet proposes a box to the network.
    cfg.TRACKER.SEARCH_SECONDS = 1.0
    # Time after its last observation for which a tracklet can be matched.
    cfg.TRACKER.LOST_SECONDS = 10.0
    # Maximum number of lost tracklets; the oldest are removed first.
    cfg.TRACKER.MAX_LOST = 200
    # Minimum predicted visibility of an observation that enters the memory.
    cfg.TRACKER.MEMORY_VISIBILITY = 0.6
    # Minimum interval between two observations in the memory.
    cfg.TRACKER.MEMORY_INTERVAL = 0.2

    # Offline refinement, in seconds.
    cfg.TRACKER.OFFLINE = CN()
    # Tracks that are seen for less are dropped.
    cfg.TRACKER.OFFLINE.MIN_SECONDS = 0.3
    # Gaps up to this are filled.
    cfg.TRACKER.OFFLINE.FILL_SECONDS = 2.0
    # Standard deviation of the smoothing.
    cfg.TRACKER.OFFLINE.SMOOTH_SECONDS = 0.08


def _add_association_config(cfg: CN) -> None:
    # The association model, which decides matches, track starts, reported tracks and their boxes.
    cfg.MODEL.ASSOCIATION = CN()
    # The model that tracks: "association" (the shipped one) or a file that its training wrote.
    cfg.MODEL.ASSOCIATION.WEIGHTS = "association"
    # Channels of a pair's state, for a model that is being trained.
    cfg.MODEL.ASSOCIATION.DIM = 64
    # Rounds of message passing, for a model that is being trained.
    cfg.MODEL.ASSOCIATION.NUM_ROUNDS = 2

    # The association model trains on steps of its own rollouts, which SOLVER.IMS_PER_BATCH counts.
    cfg.INPUT.ROLLOUT = CN()
    # Fraction of the episodes whose trajectories are synthetic instead of from DATASETS.TRAIN.
    cfg.INPUT.ROLLOUT.SYNTHETIC_FRACTION = 0.33
    # Fraction of the episodes with simulated network outputs. The others have boxes only.
    cfg.INPUT.ROLLOUT.SIMULATED_NETWORK_FRACTION = 0.4
    # The UTM model that runs on the sequences which have images: a name or a model file.
    cfg.INPUT.ROLLOUT.NETWORK = "utm-lite"
    # Fraction of each batch that comes from rollouts with that model. 0: images are not read.
    cfg.INPUT.ROLLOUT.NETWORK_FRACTION = 0.0
    # Fraction of SOLVER.MAX_ITER after which those slower rollouts start.
    cfg.INPUT.ROLLOUT.NETWORK_START = 0.0
    # Steps in each loader worker's replay buffer.
    cfg.INPUT.ROLLOUT.BUFFER_SIZE = 40000
    # Mean number of times that a step is trained on.
    cfg.INPUT.ROLLOUT.REUSE = 8.0


def _add_dman_config(cfg: CN) -> None:
    # DMAN's networks. They also read MODEL.TIMM.NAME (the backbone) and MODEL.EMBEDDING_HEAD (the
    # feature dimension and the identity loss).
    cfg.MODEL.DMAN = CN()
    # (height, width) to which an object's crop is resized.
    cfg.MODEL.DMAN.CROP_SIZE = [224, 224]
    # Stride of the feature map whose spatial positions are compared: 8, 16 or 32.
    cfg.MODEL.DMAN.STRIDE = 32
    # Dimension of the joint feature of a pair of crops.
    cfg.MODEL.DMAN.JOINT_DIM = 512
    # Dimension of the Bi-LSTM's hidden state in each direction.
    cfg.MODEL.DMAN.HIDDEN_DIM = 512
    # Number of samples of a track that a detection is compared with.
    cfg.MODEL.DMAN.TRACK_LENGTH = 8
    # Weight spatial positions by attention. False: average pooling.
    cfg.MODEL.DMAN.SPATIAL_ATTENTION = True
    # Weight a track's samples by attention. False: average pooling.
    cfg.MODEL.DMAN.TEMPORAL_ATTENTION = True
    # Add a box refinement head, which rescores and regresses a weak detector's boxes. Not in the
    # paper.
    cfg.MODEL.DMAN.INSPECTOR = False

    # DMAN's track management. It shares TRACKER's LOST_SECONDS and MAX_LOST.
    cfg.TRACKER.DMAN = CN()
    # Minimum peak response of the correlation filter for an undetected target to stay tracked.
    cfg.TRACKER.DMAN.MIN_PEAK = 0.3
    # Minimum detection hit rate for an undetected target to stay tracked.
    cfg.TRACKER.DMAN.MIN_BACKING = 0.3
    # Time constant of the hit rate's moving average, in seconds.
    cfg.TRACKER.DMAN.BACKING_SECONDS = 0.33
    # Maximum overlap with a detected target for an undetected target to stay tracked.
    cfg.TRACKER.DMAN.MAX_OVERLAP = 0.3
    # Minimum normalized score of a detection.
    cfg.TRACKER.DMAN.MIN_SCORE = 0.3
    # IoU threshold of non-maximum suppression among detections.
    cfg.TRACKER.DMAN.NMS = 0.7
    # Weight of the box refinement head's logit in the logit of a refined detection.
    cfg.TRACKER.DMAN.INSPECTOR_SHARE = 0.5
    # IoU threshold of non-maximum suppression among refined detections.
    cfg.TRACKER.DMAN.INSPECTED_NMS = 0.5
    # Minimum IoU to match a detection to a tracked target.
    cfg.TRACKER.DMAN.MIN_IOU = 0.3
    # Standard deviation of a detection's box, relative to its size.
    cfg.TRACKER.DMAN.DETECTOR_SPREAD = 0.08
    # Standard deviation of a correlation filter's box at a peak of 1, relative to its size.
    cfg.TRACKER.DMAN.FILTER_SPREAD = 0.12
    # Weight of the current detection in a reported box; the filtered box has the remainder.
    cfg.TRACKER.DMAN.RAW_BOX_SHARE = 0.3
    # Radius within which a lost target is compared with detections, in box widths.
    cfg.TRACKER.DMAN.SEARCH_WIDTHS = 2.0
    # Minimum ratio of the smaller to the larger height of a lost target and a detection.
    cfg.TRACKER.DMAN.MIN_HEIGHT_RATIO = 0.6
    # Minimum affinity to recover a lost target.
    cfg.TRACKER.DMAN.MIN_AFFINITY = 0.85
    # Weight of IoU in that affinity.
    cfg.TRACKER.DMAN.IOU_WEIGHT = 0.5
    # Seconds between two appearance samples of a track.
    cfg.TRACKER.DMAN.SAMPLE_INTERVAL = 0.4
    # Minimum logit of a detection to initialize or recover a target.
    cfg.TRACKER.DMAN.START_ODDS = 0.5
    # Maximum IoU of such a detection with a detected target.
    cfg.TRACKER.DMAN.START_IOU = 0.3
    # Seconds for which a tentative target is tracked before it is confirmed.
    cfg.TRACKER.DMAN.PROBATION_SECONDS = 0.1
    # Minimum logit of a detection to confirm a target immediately.
    cfg.TRACKER.DMAN.SURE_ODDS = 2.0

    # The correlation filters.
    cfg.TRACKER.DMAN.FILTER = CN()
    # Weight each residual by the paper's factor q. False: ordinary least squares.
    cfg.TRACKER.DMAN.FILTER.COST_SENSITIVE = True
    # Maximum number of training samples of a filter.
    cfg.TRACKER.DMAN.FILTER.SAMPLES = 30
    # Seconds between two training samples.
    cfg.TRACKER.DMAN.FILTER.INTERVAL = 0.2
    # Fraction of its weight that a sample loses when a new one is added.
    cfg.TRACKER.DMAN.FILTER.LEARNING_RATE = 0.04
    # Scale of the spatial regularizer w.
    cfg.TRACKER.DMAN.FILTER.PENALTY = 0.2
    # Number of conjugate gradient iterations for each new sample.
    cfg.TRACKER.DMAN.FILTER.ITERATIONS = 3

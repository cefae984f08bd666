"""Checks that run before training starts."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.model_file import get_default_config
from ..checkpoint.options import flatten_config, get_option
from ..errors import InputError

MODEL_FILE_NAME = "model.safetensors"

# A description of the valid values, and their predicate.
type Constraint = tuple[str, Callable[[Any], bool]]

_POSITIVE: Constraint = ("a value > 0", lambda value: value > 0)
_NON_NEGATIVE: Constraint = ("a value >= 0", lambda value: value >= 0)
_FRACTION: Constraint = ("a fraction in [0, 1]", lambda value: 0 <= value <= 1)
_RANGE: Constraint = ("(a, b) with 0 < a <= b", lambda v: len(v) == 2 and 0 < v[0] <= v[1])
_SOLVER_CONSTRAINTS = {
    "SOLVER.MAX_ITER": _POSITIVE,
    "SOLVER.IMS_PER_BATCH": _POSITIVE,
    "SOLVER.BASE_LR": _POSITIVE,
    "SOLVER.CHECKPOINT_PERIOD": _POSITIVE,
    "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": _POSITIVE,
    "SOLVER.WARMUP_ITERS": _NON_NEGATIVE,
    "SOLVER.WEIGHT_DECAY": _NON_NEGATIVE,
    "SOLVER.BACKBONE_LR_FACTOR": _NON_NEGATIVE,
    "DATALOADER.NUM_WORKERS": _NON_NEGATIVE,
}
_CLIP_CONSTRAINTS: dict[str, Constraint] = {
    "SOLVER.STAGE_ENDS": (
        "three non-decreasing iterations >= 0",
        lambda ends: len(ends) == 3 and 0 <= ends[0] <= ends[1] <= ends[2],
    ),
    "INPUT.CLIP.LENGTH": ("at least 2 frames", lambda length: length >= 2),
    "INPUT.CLIP.GAP": _RANGE,
    "INPUT.CLIP.MIN_VISIBILITY": ("a fraction in [0, 1)", lambda value: 0 <= value < 1),
    "INPUT.CLIP.PASTE_PROBABILITY": _FRACTION,
    "INPUT.WINDOW.SIZE": _POSITIVE,
    "INPUT.WINDOW.ZOOM": _RANGE,
    "INPUT.MIN_SIZE_TEST": _POSITIVE,
    "INPUT.MAX_SIZE_TEST": _POSITIVE,
    "INPUT.FORMAT": ("BGR or RGB", lambda value: value in ("BGR", "RGB")),
    "INPUT.RANDOM_FLIP": (
        "horizontal, vertical or none",
        lambda value: value in ("horizontal", "vertical", "none"),
    ),
}
_ROLLOUT_CONSTRAINTS = {
    "MODEL.ASSOCIATION.DIM": _POSITIVE,
    "MODEL.ASSOCIATION.NUM_ROUNDS": _POSITIVE,
    "INPUT.ROLLOUT.SYNTHETIC_FRACTION": _FRACTION,
    "INPUT.ROLLOUT.SIMULATED_NETWORK_FRACTION": _FRACTION,
    "INPUT.ROLLOUT.NETWORK_FRACTION": _FRACTION,
    "INPUT.ROLLOUT.NETWORK_START": _FRACTION,
    "INPUT.ROLLOUT.BUFFER_SIZE": _POSITIVE,
    "INPUT.ROLLOUT.REUSE": _POSITIVE,
}
# Prefixes of the Detectron2 keys that UTM does not read, and the reason.
_UNSUPPORTED_KEYS = {
    ("SOLVER.MOMENTUM", "SOLVER.NESTEROV"): "the optimizer is AdamW",
    ("SOLVER.WEIGHT_DECAY_", "SOLVER.BIAS_LR_FACTOR"): (
        "biases and normalization parameters have BASE_LR and no weight decay"
    ),
    ("SOLVER.CLIP_GRADIENTS.CLIP_TYPE", "SOLVER.CLIP_GRADIENTS.NORM_TYPE"): (
        "gradients are clipped by their global L2 norm"
    ),
    ("DATALOADER.SAMPLER_TRAIN", "DATALOADER.REPEAT_", "DATALOADER.ASPECT", "DATALOADER.FILTER"): (
        "clips are sampled by DATASETS.TRAIN_WEIGHTS"
    ),
    ("INPUT.CROP.",): "use INPUT.WINDOW",
    ("MODEL.LOAD_PROPOSALS", "DATASETS.PROPOSAL_", "DATASETS.PRECOMPUTED_"): (
        "a sequence's det/det.txt supplies proposals"
    ),
    ("MODEL.MASK_ON", "MODEL.KEYPOINT_ON"): "only boxes are trained",
    ("TEST.AUG.",): "tracking has no test-time augmentation",
}


def check_output_directory(directory: str, resume: bool) -> None:
    """Raise `InputError` if a run in `directory` would overwrite another run's weights."""
    path = Path(directory)
    can_resume = (path / "last_checkpoint").exists()
    weight_files = [*path.glob(MODEL_FILE_NAME), *path.glob("model_*.pth")]
    if weight_files and not (resume and can_resume):
        remedy = "pass --resume to continue that run" if can_resume else "move that file"
        raise InputError(f"{weight_files[0]} already exists; {remedy}, or set another OUTPUT_DIR")


def check_solver_config(cfg: CfgNode) -> None:
    """Check the keys that every trainer reads, and reject those that none reads."""
    _check_constraints(cfg, _SOLVER_CONSTRAINTS)
    _reject_changes(cfg, get_default_config(), _UNSUPPORTED_KEYS)


def check_clip_config(cfg: CfgNode) -> None:
    """Check the keys of clip training."""
    _check_constraints(cfg, _CLIP_CONSTRAINTS)
    if cfg.MODEL.ROI_HEADS.ANY_OBJECT and not cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG:
        raise InputError("MODEL.ROI_HEADS.ANY_OBJECT needs ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG True")


def check_rollout_config(cfg: CfgNode) -> None:
    """Check the keys of the association model's training."""
    _check_constraints(cfg, _ROLLOUT_CONSTRAINTS)


def check_overrides(cfg: CfgNode, file_cfg: CfgNode) -> None:
    """Reject command-line overrides of `file_cfg` that have no effect in the resulting `cfg`."""
    _reject_changes(cfg, file_cfg, dict(_find_inactive_keys(cfg)))


def _find_inactive_keys(cfg: CfgNode) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the prefixes of the keys that other values of `cfg` disable, and the reason."""
    if cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR":
        yield ("SOLVER.STEPS", "SOLVER.GAMMA"), "SOLVER.LR_SCHEDULER_NAME is WarmupCosineLR"
    if not cfg.SOLVER.CLIP_GRADIENTS.ENABLED:
        yield ("SOLVER.CLIP_GRADIENTS.CLIP_VALUE",), "SOLVER.CLIP_GRADIENTS.ENABLED is False"
    if cfg.DATASETS.PRETRAIN and not any(cfg.SOLVER.STAGE_ENDS[:1]):
        yield ("DATASETS.PRETRAIN",), "the first value of SOLVER.STAGE_ENDS is 0"
    if cfg.INPUT.WINDOW.ENABLED:
        yield ("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN"), "INPUT.WINDOW.ENABLED is True"
    else:
        yield ("INPUT.WINDOW.ZOOM", "INPUT.WINDOW.MAX_HEIGHT"), "INPUT.WINDOW.ENABLED is False"
    if not cfg.DATASETS.TEST:
        yield ("TEST.EVAL_PERIOD", "TEST.PUBLIC_DETECTIONS"), "DATASETS.TEST is empty"
    if cfg.MODEL.META_ARCHITECTURE == "UTMAssociation":
        yield ("INPUT.CLIP.", "INPUT.WINDOW.", "SOLVER.STAGE_ENDS"), "it trains on rollouts"
    else:
        yield ("INPUT.ROLLOUT.",), "MODEL.META_ARCHITECTURE is not UTMAssociation"
    if cfg.MODEL.META_ARCHITECTURE == "DMAN":
        modules = ("MODEL.IAFE.", "MODEL.MEMORY.", "MODEL.MATCHER.", "MODEL.RPN.", "MODEL.ANCHOR_")
        yield modules, "MODEL.META_ARCHITECTURE is DMAN"
    elif cfg.MODEL.META_ARCHITECTURE == "UTM":
        yield ("MODEL.DMAN.", "TRACKER.DMAN."), "MODEL.META_ARCHITECTURE is UTM"
    if cfg.MODEL.BACKBONE.NAME == "build_timm_backbone":
        yield ("MODEL.RESNETS.", "MODEL.FPN."), "MODEL.BACKBONE.NAME is build_timm_backbone"


def _check_constraints(cfg: CfgNode, constraints: dict[str, Constraint]) -> None:
    for key, (description, is_valid) in constraints.items():
        if not is_valid(value := get_option(cfg, key)):
            raise InputError(f"{key}: expected {description}, got {value}")


def _reject_changes(cfg: CfgNode, baseline: CfgNode, reasons: dict[tuple[str, ...], str]) -> None:
    """Raise `InputError` if a key with a prefix in `reasons` differs from `baseline`."""
    for key, value in flatten_config(baseline):
        for prefixes, reason in reasons.items():
            if key.startswith(prefixes) and get_option(cfg, key) != value:
                raise InputError(f"{key} has no effect: {reason}")

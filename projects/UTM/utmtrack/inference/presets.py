"""Named trade-offs between accuracy and time: how often the networks run, and at which scale."""

from detectron2.config import CfgNode

from ..errors import InputError

# The factors by which each preset multiplies keys of `TRACKER`.
PRESETS: dict[str, dict[str, float]] = {
    "fast": {
        "LOOK_SECONDS": 4.0,
        "LOOK_SCALE": 0.75,
        "BUILTIN_SECONDS": 1.5,
        "DETECT_SECONDS": 1.5,
        "MAX_UNCERTAINTY": 2.0,
        "MIN_DETECTOR_SCORE": 2.0,
    },
    "default": {},
    "accurate": {
        "LOOK_SECONDS": 0.5,
        "LOOK_SCALE": 1.5,
        "BUILTIN_SECONDS": 0.5,
        "DETECT_SECONDS": 0.5,
    },
}


def apply_preset(cfg: CfgNode, name: str) -> None:
    """Modify `cfg` in place."""
    if name not in PRESETS:
        raise InputError(f"expected one of {', '.join(PRESETS)} as preset, got {name!r}")
    for key, factor in PRESETS[name].items():
        cfg.TRACKER[key] *= factor
    cfg.TRACKER.LOOK_SCALE = min(cfg.TRACKER.LOOK_SCALE, 1.0)
    if name == "accurate":
        cfg.MODEL.CROP_BACKBONE = ""  # the whole frame is a better basis for refining loose boxes

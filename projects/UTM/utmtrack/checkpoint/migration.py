"""Converts the settings that earlier releases stored."""

import logging
from functools import cache
from typing import Any

from detectron2.config import CfgNode

from ..config import REMOVED_KEYS

UPGRADE_STEP = (
    "the association model replaced the hand-set rules. Remove the setting, then run `utm tune` "
    "again, or set TRACKER.REPORT_THRESHOLD and TRACKER.MATCH_THRESHOLD"
)

logger = logging.getLogger(__name__)
# A model file is read once for its config and once for its weights.
_warn_once = cache(logger.warning)


def migrate_settings(settings: dict[str, Any], source: object) -> dict[str, Any]:
    """
    Return the dotted `settings` of the file `source` without the `REMOVED_KEYS`, about which one
    warning is logged. `utm tune` wrote those together with `GraphMatcher`'s, which go with them.
    """
    if REMOVED_KEYS.isdisjoint(settings):
        return settings
    has_matcher = "MODEL.MATCHER.NAME" in settings
    removed = [
        key
        for key in settings
        if key in REMOVED_KEYS or (key.startswith("MODEL.MATCHER.") and not has_matcher)
    ]
    _warn_once(f"{source}: ignoring {', '.join(removed)}: {UPGRADE_STEP}")
    return {key: value for key, value in settings.items() if key not in removed}


def migrate_model_config(stored: CfgNode, source: object) -> None:
    """Convert, in place, the config that the format-1 model file `source` stores."""
    kept = migrate_settings({f"TRACKER.{k}": v for k, v in stored.TRACKER.items()}, source)
    if stored.MODEL.META_ARCHITECTURE == "DMAN":  # it has no uncertainty to shorten the interval
        kept.setdefault("TRACKER.DETECT_SECONDS", 0.2)
    stored.TRACKER = CfgNode({key.removeprefix("TRACKER."): v for key, v in kept.items()})
    if (stored.MODEL.META_ARCHITECTURE, stored.MODEL.MATCHER.NAME) == ("UTM", "GraphMatcher"):
        stored.MODEL.MATCHER.NAME = "LearnedMatcher"

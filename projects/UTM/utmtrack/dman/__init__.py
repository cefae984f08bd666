"""DMAN: Zhu et al., "Online Multi-Object Tracking with Dual Matching Attention Networks"."""

from .meta_arch import DMAN

__all__ = ["DMAN"]

from .association import UTMAssociation
from .backbone import build_timm_backbone
from .embedding_head import EMBEDDING_HEAD_REGISTRY
from .matching import MATCHER_REGISTRY
from .memory import MEMORY_REGISTRY
from .meta_arch import UTM
from .quality_rpn import QualityRPN
from .roi_heads import UTMROIHeads
from .rpn import IgnoreAwareRPN
from .stages import Stage

__all__ = [
    "EMBEDDING_HEAD_REGISTRY",
    "MATCHER_REGISTRY",
    "MEMORY_REGISTRY",
    "UTM",
    "IgnoreAwareRPN",
    "QualityRPN",
    "Stage",
    "UTMAssociation",
    "UTMROIHeads",
    "build_timm_backbone",
]

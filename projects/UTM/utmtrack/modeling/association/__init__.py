"""The learned association branch: matching, track management and the output box."""

from .losses import AssociationTargets, compute_association_losses
from .meta_arch import AssociationExample, UTMAssociation
from .model import Assignment, AssociationGraph, AssociationModel, NodeStates, TrackPredictions

__all__ = [
    "Assignment",
    "AssociationExample",
    "AssociationGraph",
    "AssociationModel",
    "AssociationTargets",
    "NodeStates",
    "TrackPredictions",
    "UTMAssociation",
    "compute_association_losses",
]

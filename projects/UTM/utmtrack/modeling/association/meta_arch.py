from collections.abc import Callable
from typing import NamedTuple

from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from .losses import AssociationTargets, compute_association_losses
from .model import Assignment, AssociationGraph, AssociationModel


class AssociationExample[T](NamedTuple):
    """The inputs and targets of one or several steps. `T` is an array or a tensor type."""

    graph: AssociationGraph[T]
    assignment: Assignment[T]
    targets: AssociationTargets[T]

    def convert_fields[U](self, convert: Callable[[T], U]) -> "AssociationExample[U]":
        """Apply `convert` to each array or tensor."""
        return AssociationExample(
            AssociationGraph(*map(convert, self.graph)),
            Assignment(*map(convert, self.assignment)),
            AssociationTargets(*map(convert, self.targets)),
        )


@META_ARCH_REGISTRY.register()
class UTMAssociation(AssociationModel):
    """
    The association branch as a meta-architecture. It is trained and stored apart from the
    network, so one such model serves any network, and also tracks without one.
    """

    def forward(self, batch: AssociationExample[Tensor]) -> dict[str, Tensor]:
        """Return the losses, averaged over the steps of `batch`."""
        graph, assignment, targets = batch.convert_fields(lambda tensor: tensor.to(self.device))
        match_logits, nodes = self.score_pairs(graph)
        predictions = self.predict_tracks(nodes, assignment)
        losses = compute_association_losses(match_logits, predictions, targets)
        return {name: loss / len(graph.video_features) for name, loss in losses.items()}

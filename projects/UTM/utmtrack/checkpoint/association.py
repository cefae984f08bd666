from pathlib import Path

from ..errors import InputError
from ..modeling.association import AssociationModel, UTMAssociation
from .model_file import read_model_file
from .model_paths import find_model


def read_association_model(name: str) -> AssociationModel:
    """Return the model that `MODEL.ASSOCIATION.WEIGHTS` names, on the CPU and in eval mode."""
    cfg, weights = read_model_file(Path(find_model(name)))
    if UTMAssociation.__name__ != cfg.MODEL.META_ARCHITECTURE:
        raise InputError(
            f"{name}: expected an association model, got {cfg.MODEL.META_ARCHITECTURE}"
        )
    model = AssociationModel(cfg)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{name}: the weights do not fit the config: {error}") from None
    return model.eval().requires_grad_(False)

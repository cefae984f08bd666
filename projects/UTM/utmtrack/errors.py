from importlib.util import find_spec


class InputError(ValueError):
    """Invalid input from the user. The message names the input and the cause."""


def require_detectron2() -> None:
    """Raise `ModuleNotFoundError`, with the install commands, if Detectron2 is missing."""
    if find_spec("detectron2") is None:
        raise ModuleNotFoundError(
            "UTM needs Detectron2. Install it with: conda install -c conda-forge detectron2\n"
            "or build it from source: python -m pip install --no-build-isolation "
            "'git+https://github.com/facebookresearch/detectron2.git'"
        )

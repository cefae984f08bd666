"""Box geometry and the array types that the other packages exchange."""

from .detections import Detections
from .table import Table
from .tracks import Tracks

__all__ = ["Detections", "Table", "Tracks"]

"""Drawing on image arrays."""

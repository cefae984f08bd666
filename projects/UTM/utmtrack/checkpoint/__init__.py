"""Model files, training checkpoints and their migrations."""

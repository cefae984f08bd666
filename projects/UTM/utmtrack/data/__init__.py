"""Dataset registration, clip sampling, augmentation and data loaders."""

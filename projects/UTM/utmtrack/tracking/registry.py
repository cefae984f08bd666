from detectron2.utils.registry import Registry

TRACK_MANAGER_REGISTRY = Registry("TRACK_MANAGER")
TRACK_MANAGER_REGISTRY.__doc__ = """
Subclasses of `TrackerState` that track with a UTM network. One is created for each video, by
`cls.from_config(cfg, network, supported_classes)`, where `network` is the `UTMPredictor`.
"""

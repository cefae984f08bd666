"""Reads the Detectron2 config of a third-party detector."""

import ast
import io
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from detectron2.config import CfgNode, LazyConfig, get_cfg, instantiate
from detectron2.data.transforms import AugmentationList, ResizeShortestEdge
from detectron2.modeling import build_model
from omegaconf import OmegaConf
from torch import nn

from ..errors import InputError

# Keys of MODEL.ROI_BOX_HEAD that Detectron2 added after 0.6. The last one affects inference.
_NEWER_BOX_HEAD_DEFAULTS = {
    "USE_FED_LOSS": False,
    "FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "FED_LOSS_NUM_CLASSES": 50,
    "USE_SIGMOID_CE": False,
}
_ARITHMETIC_NODES = (
    *(ast.Expression, ast.List, ast.ListComp, ast.comprehension, ast.Name, ast.expr_context),
    *(ast.BinOp, ast.operator, ast.Constant),
)


class DetectorConfig(NamedTuple):
    """A model without weights, and the settings for its inference."""

    model: nn.Module
    weights: str
    augmentations: AugmentationList
    image_format: str
    dataset_names: list[str]


def read_detector_config(path: Path) -> DetectorConfig:
    """Build the model of a YAML config, which runs no code, or of a LazyConfig `.py`."""
    try:
        config = _read_lazy_config(path) if path.suffix == ".py" else _read_yaml_config(path)
        if config.image_format not in ("BGR", "RGB"):
            raise ValueError(f"expected the image format BGR or RGB, got {config.image_format}")
    except Exception as error:  # a config file or a model's constructor may raise any type
        raise InputError(f"{path}: not a usable Detectron2 config: {error}") from error
    return config


def _read_lazy_config(path: Path) -> DetectorConfig:
    cfg = LazyConfig.load(str(path))
    mapper = cfg.dataloader.test.mapper
    dataset_names: list[str] = []
    for split in ("test", "train"):
        names = OmegaConf.select(cfg, f"dataloader.{split}.dataset.names", default=[])
        dataset_names += [names] if isinstance(names, str) else names
    return DetectorConfig(
        instantiate(cfg.model),
        OmegaConf.select(cfg, "train.init_checkpoint", default=""),
        AugmentationList(list(instantiate(mapper.augmentations))),
        mapper.image_format,
        dataset_names,
    )


def _read_yaml_config(path: Path) -> DetectorConfig:
    cfg = _SafeCfgNode(get_cfg())
    box_head = cfg.MODEL.ROI_BOX_HEAD
    supports_sigmoid = "USE_SIGMOID_CE" in box_head
    box_head.update(_NEWER_BOX_HEAD_DEFAULTS | box_head)
    # An unknown key is an error only in the sections that inference reads.
    cfg.set_new_allowed(True)
    for section in (cfg.MODEL, cfg.INPUT, cfg.TEST):
        section.set_new_allowed(False)
    cfg.merge_from_file(str(path), allow_unsafe=False)
    if "model" in cfg:
        raise ValueError("it is the dump of a LazyConfig; pass the .py file")
    if cfg.MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE and not supports_sigmoid:
        raise ValueError("MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE needs a Detectron2 newer than 0.6")
    cfg.MODEL.DEVICE = "cpu"
    resize = ResizeShortestEdge([cfg.INPUT.MIN_SIZE_TEST] * 2, cfg.INPUT.MAX_SIZE_TEST)
    return DetectorConfig(
        build_model(cfg),
        cfg.MODEL.WEIGHTS,
        AugmentationList([resize]),
        cfg.INPUT.FORMAT,
        [*cfg.DATASETS.TEST, *cfg.DATASETS.TRAIN],
    )


class _SafeCfgNode(CfgNode):
    """Resolves the tags that `_ConfigLoader` supports, in a file and in each of its bases."""

    @classmethod
    def _open_cfg(cls, filename: str) -> io.StringIO:
        with super()._open_cfg(filename) as file:
            return io.StringIO(yaml.safe_dump(yaml.load(file, _ConfigLoader)))


class _ConfigLoader(yaml.SafeLoader):
    """Also reads tuples, and the `eval` tag with which RetinaNet configs compute anchor sizes."""

    def construct_tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def evaluate_arithmetic(self, node: Any) -> Any:
        """Evaluate numbers, operators, lists and one comprehension; reject anything else."""
        (source,) = self.construct_sequence(node)
        tree = ast.parse(source, mode="eval")
        nodes = list(ast.walk(tree))
        loop_count = sum(isinstance(child, ast.comprehension) for child in nodes)
        if loop_count > 1 or not all(isinstance(child, _ARITHMETIC_NODES) for child in nodes):
            raise ValueError(f"expected only arithmetic in the eval tag, got {source!r}")
        for child in nodes:
            if isinstance(child, ast.Constant):
                child.value = float(str(child.value))  # bounds the cost of `**` and `*`
        return eval(compile(tree, "<config>", "eval"), {"__builtins__": {}})


_ConfigLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ConfigLoader.construct_tuple)
_ConfigLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:eval", _ConfigLoader.evaluate_arithmetic
)

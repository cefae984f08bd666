import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.structures import ImageList
from detectron2.utils import comm
from torch import nn

from ..data.clip_dataset import ClipDataset
from ..data.datasets.catalog import resolve_class_names
from ..data.train_loader import ClipLoader
from ..data.video_loader import VideoLoader, get_video_records
from ..dman import DMAN
from ..errors import InputError
from ..evaluation.evaluator import TrackingEvaluator
from ..export.layers import DenseLayers
from ..export.quantization import calibrate
from ..inference.build import build_predictor
from ..inference.dataset_tracker import DatasetTracker, check_public_detections
from ..modeling import UTM, Stage
from .base_trainer import BaseTrainer
from .validation import check_clip_config

CALIBRATION_CLIP_COUNT = 32

logger = logging.getLogger(__name__)


class Trainer(BaseTrainer):
    """Trains UTM or DMAN on clips, through all stages in one resumable run, and tests tracking."""

    @classmethod
    def resolve_config(cls, cfg: CfgNode) -> CfgNode:
        scaled_cfg = resolve_class_names(cls.auto_scale_workers(cfg, comm.get_world_size()))
        if scaled_cfg.SOLVER.MAX_ITER != cfg.SOLVER.MAX_ITER:
            scale = scaled_cfg.SOLVER.MAX_ITER / cfg.SOLVER.MAX_ITER
            scaled_cfg.SOLVER.STAGE_ENDS = tuple(round(scale * i) for i in cfg.SOLVER.STAGE_ENDS)
        return scaled_cfg

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        super().check_config(cfg)
        check_clip_config(cfg)
        is_public = cfg.TEST.PUBLIC_DETECTIONS
        if cfg.DATASETS.TEST and not is_public and DMAN.__name__ == cfg.MODEL.META_ARCHITECTURE:
            raise InputError("DMAN has no builtin detector; set TEST.PUBLIC_DETECTIONS True")
        for dataset_name in cfg.DATASETS.TEST:
            for record in get_video_records(dataset_name):
                if is_public:
                    check_public_detections(record)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Build the model, with one classifier output for each identity in the training data."""
        cfg = cfg.clone()
        cfg.defrost()
        if cfg.DATASETS.TRAIN:
            cfg.MODEL.EMBEDDING_HEAD.NUM_IDENTITIES = ClipDataset(cfg).num_identities
        return super().build_model(cfg)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> ClipLoader:
        return ClipLoader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> VideoLoader:
        return VideoLoader(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> TrackingEvaluator:
        name = Path(dataset_name).name
        if [Path(other).name for other in cfg.DATASETS.TEST].count(name) > 1:
            name += f"-{cfg.DATASETS.TEST.index(dataset_name) + 1}"
        # Public detections have no classes.
        class_names = () if cfg.TEST.PUBLIC_DETECTIONS else cfg.MODEL.ROI_HEADS.CLASS_NAMES
        return TrackingEvaluator(Path(cfg.OUTPUT_DIR, "inference", name), dataset_name, class_names)

    def build_model_file_config(self) -> CfgNode:
        """Return the config with the int8 ranges of UTM's dense layers."""
        cfg, model, dataset = self.cfg.clone(), self.network, self.data_loader.dataset
        if isinstance(model, UTM):
            clips = (
                dataset[dataset.pretrain_clip_count + i] for i in range(CALIBRATION_CLIP_COUNT)
            )
            divisibility = model.backbone.size_divisibility
            batches = [
                ImageList.from_tensors([clip["frames"][0]["image"]], divisibility)
                .tensor.permute(0, 2, 3, 1)
                .to(model.device)
                for clip in clips
            ]
            cfg.defrost()
            cfg.MODEL.INT8_RANGES = calibrate(DenseLayers(model, with_rpn=True), batches)
        return cfg

    def before_train(self) -> None:
        self.data_loader.start_iter = self.start_iter
        super().before_train()

    def before_step(self) -> None:
        stage = Stage.at(self.iter, self.cfg.SOLVER.STAGE_ENDS)
        if stage != self.network.stage or self.iter == self.start_iter:
            logger.info(f"Stage {stage.name} from iteration {self.iter}")
        self.network.stage = stage
        super().before_step()

    @classmethod
    def test(cls, cfg: CfgNode, model: Any, evaluators: Any = None) -> dict[str, Any]:
        if not cfg.DATASETS.TEST:
            return {}
        while hasattr(model, "module"):  # DistributedDataParallel and Bfloat16Autocast
            model = model.module
        with inference_context(model):
            # The torch back end: compiling would not pay, as the weights change between tests.
            tracker = DatasetTracker(build_predictor(cfg, model, "torch"))
            return super().test(cfg, tracker, evaluators)

import argparse

from ..errors import require_detectron2
from .options import Commands, parse_count


def add_parser(commands: Commands) -> None:
    """The flags of Detectron2's `default_argument_parser`, whose module imports torch."""
    parser = commands.add_parser("train", help="fine-tune, train or evaluate a model")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "opts",
        nargs="*",
        metavar="KEY VALUE",
        help="""config overrides, such as DATASETS.TRAIN '["DATA"]'; path.key=value for a .py""",
    )
    add(
        "--config-file",
        default="Lite/finetune.yaml",
        metavar="FILE",
        help="a path, or a config in the package (default: %(default)s)",
    )
    add("--resume", action="store_true", help="continue from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS on DATASETS.TEST")
    add("--num-gpus", type=parse_count, default=1, metavar="N", help="GPUs on each machine")
    add("--num-machines", type=parse_count, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="RANK", help="this machine's, from 0")
    add("--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0")


def run(args: argparse.Namespace) -> None:
    require_detectron2()
    from ..engine.train import launch_training

    launch_training(args)

"""The `utm` command. Each subcommand imports what it needs only when it runs."""

import argparse
import atexit
import gc
import logging
import signal
from collections.abc import Sequence

from .. import __version__
from ..errors import InputError
from . import attention, evaluate, export, gallery, submit, summarize, track, train, tune

GC_THRESHOLD = 100_000  # net allocations of containers between two garbage collections

logger = logging.getLogger("utmtrack")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"utm: {record.levelname.lower()}: "
        return level + record.getMessage()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("utm", description="Multi-object tracking with UTM.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (track, summarize, gallery, evaluate, train, tune, submit, export, attention):
        module.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # Full garbage collections traverse all of PyTorch's modules, during its import and at exit.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # SIGTERM raises KeyboardInterrupt, so that the result files are closed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return args.run(args) or 0
    except (InputError, OSError, ModuleNotFoundError) as error:
        logger.error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)

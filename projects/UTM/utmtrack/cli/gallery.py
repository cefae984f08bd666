"""`utm gallery`."""

import argparse
from pathlib import Path

from ..errors import InputError
from .options import Commands, parse_count


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("gallery", help="count or remove the identities of a gallery")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="from `utm track --gallery`")
    add(
        "--remove", type=parse_count, nargs="+", default=[], metavar="GLOBAL_ID", help="erase these"
    )


def run(args: argparse.Namespace) -> None:
    from ..tracking.gallery import Gallery

    if not args.file.is_file():
        raise InputError(f"{args.file}: no such file")
    with Gallery(args.file) as gallery:
        if unknown := [global_id for global_id in args.remove if global_id not in gallery]:
            raise InputError(f"{args.file} has no identity {unknown[0]}; nothing was removed")
        for global_id in set(args.remove):
            gallery.remove(global_id)
        print(f"{args.file}: {len(gallery):,} identities")

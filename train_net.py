#!/usr/bin/env python
"""Train or evaluate a model: `utm train` as a script, with Detectron2's usual flags."""

import sys

from utmtrack.cli import main

if __name__ == "__main__" and (status := main(["train", *sys.argv[1:]])):
    sys.exit(status)

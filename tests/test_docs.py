"""Runs the `python` and `sh` examples of the present docs and of the released ones."""

import re
import runpy
import shlex
import sys

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog

from detector_helpers import write_tiny_detector
from scenes import ROOT, make_linear_sequence, write_sequence, write_video
from utmtrack import add_utm_config
from utmtrack.checkpoint.options import flatten_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Appended to training commands.
SHORT_TRAINING_OPTIONS = [
    *("SOLVER.MAX_ITER", "1", "SOLVER.IMS_PER_BATCH", "1", "DATALOADER.NUM_WORKERS", "0"),
    *("INPUT.MIN_SIZE_TEST", "96"),
]


def collect_examples():
    """
    Return the examples of each page. A released page ends with its last example that the present
    page lacks; the earlier ones stay, since they create its inputs.
    """
    examples = {page.stem.lower(): EXAMPLE_PATTERN.findall(page.read_text()) for page in PAGES}
    for path in sorted(ROOT.glob("tests/stored/examples-*/*.txt")):
        released = EXAMPLE_PATTERN.findall(path.read_text())
        while released and released[-1] in examples.get(path.stem, []):
            released.pop()
        examples[f"{path.parent.name}/{path.stem}"] = released
    return [pytest.param(blocks, id=name) for name, blocks in examples.items() if blocks]


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Enter a directory with the examples' input files. Yield the variables that they assume."""
    scene = make_linear_sequence(4)
    frames = [frame for frame, _ in scene]
    sequence = write_sequence(tmp_path / "MOT17/train/walk", scene)
    write_video(tmp_path / "clip.mp4", frames)
    (tmp_path / "boxes.txt").symlink_to(sequence / "det/det.txt")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    write_tiny_detector(tmp_path / "detector.yaml", tmp_path / "weights.pth", named=True)
    monkeypatch.chdir(tmp_path)
    dataset_names = set(DatasetCatalog)
    with torch.random.fork_rng():
        yield {"frames": frames, "detect": lambda _: scene[0][1]}
    for name in set(DatasetCatalog) - dataset_names:
        DatasetCatalog.remove(name)
        MetadataCatalog.pop(name, None)


@pytest.mark.parametrize("examples", collect_examples())
def test_examples_run(examples, namespace, monkeypatch, utm):
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if arguments[0] in ("train", "train_net.py"):
                arguments += SHORT_TRAINING_OPTIONS
            if program == "utm":
                status, _, messages = utm(*arguments)
                assert status == 0, messages
            else:
                assert (program, arguments[0]) == ("python", "train_net.py")
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(str(ROOT / "train_net.py"), run_name="__main__")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "datasets/README.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_config_reference_is_up_to_date_and_has_every_key():
    page = runpy.run_path(str(ROOT / "tools/write_config_reference.py"))["format_reference"]()
    assert (ROOT / "docs/config.md").read_text(encoding="utf-8") == page
    cfg = get_cfg()
    detectron2_keys = dict(flatten_config(cfg))
    add_utm_config(cfg)
    added_keys = dict(flatten_config(cfg)).keys() - detectron2_keys
    assert len(re.findall(r"^\| `\w+` \| `.+` \| \S", page, re.MULTILINE)) == len(added_keys)

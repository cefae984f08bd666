"""Write docs/config.md from the keys in config.py and the comment above each."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE, PAGE = ROOT / "projects/UTM/utmtrack/config.py", ROOT / "docs/config.md"
ASSIGNMENT = re.compile(r"((?:^    #.*\n)*)    cfg\.([\w.]+) = (.+)", re.MULTILINE)
INTRODUCTION = """# Config reference

The keys that `add_utm_config` adds to Detectron2's. Set one with `--set KEY VALUE`, with
`options`, or after a config in `utm train`. A model file has its own values, which
`model_zoo.get_config(name)` shows.

`python tools/write_config_reference.py` generates this page from `config.py`.
"""


def format_reference() -> str:
    introductions, rows = {}, {}
    for comment, key, default in ASSIGNMENT.findall(SOURCE.read_text(encoding="utf-8")):
        text = " ".join(line.removeprefix("    # ") for line in comment.splitlines())
        node, _, name = key.rpartition(".")
        if default == "CN()":
            introductions[key] = f"{text}\n\n" * bool(text)
        else:
            rows.setdefault(node, []).append(f"| `{name}` | `{default}` | {text} |\n")
    header = "| key | default | meaning |\n| --- | --- | --- |\n"
    return INTRODUCTION + "".join(
        f"\n## `{node}`\n\n{introductions.get(node, '')}{header}{''.join(rows[node])}"
        for node in sorted(rows)
    )


if __name__ == "__main__":
    PAGE.write_text(format_reference(), encoding="utf-8")

import re
from pathlib import Path

from setuptools import find_packages, setup

SOURCE = "projects/UTM"
version = re.search(r'__version__ = "(.+)"', Path(SOURCE, "utmtrack/__init__.py").read_text())

setup(
    name="utmtrack",
    version=version[1],
    description="Multi-object tracking for Detectron2",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.13",
    package_dir={"": SOURCE},
    packages=find_packages(SOURCE),
    package_data={
        "utmtrack": [
            "configs/*.yaml",
            "configs/*.py",
            "configs/*/*.yaml",
            "configs/*/*.py",
            "models/*",
            "evaluation/*.html",
            "pipeline/summary/*.html",
            "py.typed",
        ]
    },
    entry_points={"console_scripts": ["utm = utmtrack.cli:main"]},
    # Detectron2 is needed too, but is not on PyPI: see environment.yml.
    install_requires=[
        "av>=19.2",
        "fvcore",
        "jinja2",
        "matplotlib",
        "motmetrics",
        "numpy",
        "omegaconf>=2.1",
        "onnx",  # imported by torch.onnx.export
        "opencv-python",
        "openvino>=2026.0",
        "optuna",
        "pillow",
        "platformdirs",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy",
        "supervision>=0.34",
        "tabulate",
        "timm>=1.0",
        "torch>=2.6",
        "torchvision",
        "tqdm",
        "trackeval>=1.3",
        "transformers>=5",
    ],
    extras_require={"dev": ["mypy", "pytest", "pytest-xdist", "ruff", "types-PyYAML"]},
)

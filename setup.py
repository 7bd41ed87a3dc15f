import re
from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "mmref/__init__.py").read_text())[0]
CONFIG_PACKAGES = [f"mmref.configs.{name}" for name in find_namespace_packages("configs")]
# `make test-lowest` runs every lower bound here; constraints.txt has the usual versions.
EXPORT = ["onnx>=1.21", "onnxscript>=0.7"]
OPENVINO = ["openvino>=2026.5", "numba>=0.62"]
SERVE = [
    "fastapi>=0.115",
    "fastapi-offline>=1.7.3",
    "uvicorn>=0.32",
    "python-multipart>=0.0.18",
    "cachetools>=5.5",
    "filelock>=3.16",
]

setup(
    name="mmref",
    version=VERSION,
    description="Find the object that a sentence refers to: a plug-in for MMDetection.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["mmref", "mmref.*"]), "mmref.configs", *CONFIG_PACKAGES],
    package_dir={"mmref.configs": "configs"},
    package_data={
        "mmref": ["weights/*/*", "graphs/*/*", "serve/page/*", "visualization/fonts/*", "samples/*"]
    },
    install_requires=[
        # These three are no longer released; mmref.compat is written for exactly these versions.
        "mmengine==0.10.7",
        "mmcv-lite==2.1.0",
        "mmdet==3.3.0",
        "torch>=2.13,<2.17",  # The fast path calls private operators, so each release is run first.
        "torchvision>=0.28",
        "timm>=1.0.21",
        "transformers>=5.4",
        "tokenizers>=0.22.1,<1",  # Version 1 has another interface.
        "huggingface_hub>=1.5",
        "onnxruntime>=1.26",
        "opencv-python>=4.10.0.84",
        "pycocotools>=2.0.8",
        "safetensors>=0.4.5",
        "numpy>=2",
        "pillow>=11.3",
        "pillow-heif>=1.1",
        "av>=19.2",
        "pyarrow>=18",
        "scipy>=1.14",
        "rich>=13.9",
        "tqdm>=4.67",
    ],
    extras_require={
        "export": EXPORT,
        "openvino": OPENVINO,
        "serve": SERVE,
        "dev": [
            *EXPORT,
            *OPENVINO,
            *SERVE,
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "pandas",
            "httpx",
            "playwright",
            "psutil",
            "supervision",
            "tensorboard",
            "ruff",
            "mypy",
            "types-cachetools",
            "import-linter>=2.18",
        ],
    },
    entry_points={"console_scripts": ["mmref = mmref.cli.main:main"]},
)

import re
from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "mmref/__init__.py").read_text())[0]
CONFIG_PACKAGES = [f"mmref.configs.{name}" for name in find_namespace_packages("configs")]
EXPORT = ["onnx", "onnxscript", "onnxruntime>=1.26"]
OPENVINO = ["openvino>=2026.0"]
SERVE = ["fastapi>=0.115", "fastapi-offline", "uvicorn", "python-multipart>=0.0.18", "cachetools"]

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
    package_data={"mmref": ["weights/*/*", "serve/page/*"]},
    install_requires=[
        # These three are no longer released; mmref.compat is written for exactly these versions.
        "mmengine==0.10.7",
        "mmcv-lite==2.1.0",
        "mmdet==3.3.0",
        "torch>=2.11",
        "torchvision",
        "timm>=1.0",
        "transformers>=5",
        "tokenizers<1",  # Version 1 has another interface.
        "pycocotools",
        "safetensors",
        "numpy>=2",
        "pillow>=11",
        "pyarrow",
        "scipy",
        "rich",
        "tqdm",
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
            "hypothesis",
            "pandas",
            "httpx",
            "playwright",
            "psutil",
            "tensorboard",
            "ruff",
            "mypy",
            "types-cachetools",
            "import-linter>=2.18",
        ],
    },
    entry_points={"console_scripts": ["mmref = mmref.cli.main:main"]},
)

"""Write 40 generated photos of shapes and their table, to try fine-tuning on."""

import argparse
from pathlib import Path

import mmref.plugin  # noqa: F401
from mmref.datasets.scenes.generator import write_scenes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a new folder")
folder = parser.parse_args().folder
if folder.exists():
    parser.error(f"{folder} exists already.")
print(write_scenes(folder, train=30, val=10))

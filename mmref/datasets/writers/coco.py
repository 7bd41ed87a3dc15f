"""COCO's instances file, with scores, and masks as run lengths."""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

from mmref.datasets.writers.labelled import LabelSet
from mmref.structures.answers import Found


def write_coco(path: Path, labels: LabelSet) -> None:
    categories = [{"id": n, "name": name} for n, name in enumerate(labels.categories, 1)]
    ids = itertools.count(1)
    # The file lists all photos before any object, so the objects wait on the disk.
    with path.open("w") as file, tempfile.TemporaryFile("w+", dir=path.parent) as objects:
        file.write('{"info": {"description": "Labelled by a model, with mmref"}, "licenses": [],\n')
        file.write(f'"categories": {json.dumps(categories)},\n"images": [')
        for image_id, photo in enumerate(labels.photos, 1):
            width, height = photo.size
            image = {"file_name": labels.path_to(photo), "width": width, "height": height}
            file.write(_entry(image_id, image))
            for category, found in labels.objects(photo):
                owners = {"image_id": image_id, "category_id": category + 1}
                objects.write(_entry(next(ids), owners | _annotation(found)))
        file.write('\n],\n"annotations": [')
        objects.seek(0)
        shutil.copyfileobj(objects, file)
        file.write("\n]}\n")


def _entry(number: int, fields: dict) -> str:
    return ("\n" if number == 1 else ",\n") + json.dumps({"id": number, **fields})


def _annotation(found: Found) -> dict:
    x1, y1, x2, y2 = found.box
    width, height = x2 - x1, y2 - y1
    fields = {"bbox": [x1, y1, width, height], "score": found.score, "iscrowd": 0}
    if mask := found.cropped_mask:
        return {**fields, "area": int(mask.crop().sum()), "segmentation": found.rle}
    return {**fields, "area": width * height}

"""Writers of small annotation files, and a plain view of the records read from them."""

import json
import pickle
from pathlib import Path

from PIL import Image

from mmref.datasets.check import check_sources
from mmref.datasets.sources import open_sources

HEADER = "image,text,x1,y1,x2,y2"


def coco_name(number):
    return f"COCO_train2014_{number:012}.jpg"


def corner_triangle(x, y, width, height):
    return [x, y, x + width, y, x, y + height]


def write_photo(path, size=(160, 96), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "grey").save(path, **options)


def write_table(folder, *lines, name="table.csv"):
    path = folder / name
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def write_refer_files(folder, scheme, refs, instances):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"refs({scheme}).p").write_bytes(pickle.dumps(refs, protocol=2))
    (folder / "instances.json").write_text(json.dumps(instances))


def write_refer_set(root, name, scheme, splits, photos="images/mscoco/images/train2014", edit=None):
    """Each photo has a cup with two expressions, an unmentioned dog and a crowd.

    Args:
        splits: The photo ids in each split.
        edit: Called with the refs and the instances before they are written.
    """
    numbers = sorted({number for ids in splits.values() for number in ids})
    objects = [(1, [10, 20, 30, 40], 0), (2, [100, 0, 60.01, 50], 0), (2, [0, 0, 160, 96], 1)]
    instances = {
        "images": [
            {"id": number, "file_name": coco_name(number), "width": 160, "height": 96}
            for number in numbers
        ],
        "annotations": [
            {
                "id": number * 10 + index,
                "image_id": number,
                "category_id": category,
                "bbox": box,
                "iscrowd": crowd,
                "segmentation": [corner_triangle(*box)],
            }
            for number in numbers
            for index, (category, box, crowd) in enumerate(objects)
        ],
        "categories": [{"id": 1, "name": "cup"}, {"id": 2, "name": "dog"}],
    }
    refs = [
        {
            "ann_id": number * 10,
            "image_id": number,
            "split": split,
            "file_name": "has_a_suffix_0.jpg",
            "sentences": [{"sent": "left cup", "raw": "LFET cup"}, {"tokens": ["the", "mug"]}],
        }
        for split, ids in splits.items()
        for number in ids
    ]
    if edit:
        edit(refs, instances)
    write_refer_files(root / name, scheme, refs, instances)
    for number in numbers if photos else ():
        write_photo(root / photos / coco_name(number))


def checked(path, photos=False, **options):
    return check_sources(open_sources(path, **options), open_photos=photos)


def mentions(path, **options):
    """(split, photo, text, box) of each expression in a file that has no faults."""
    report, records = checked(path, **options)
    assert report["faults"] == []
    return [
        (record.split, Path(record.image).name, text, record.boxes[target].tolist())
        for record in records
        for text, target in zip(record.texts, record.first_targets, strict=True)
    ]


def meanings(path, **options):
    """Each expression with the left edges of its targets, in a file that has no faults."""
    report, records = checked(path, **options)
    assert report["faults"] == []
    return [
        (text, record.boxes[targets, 0].tolist())
        for record in records
        for text, targets in zip(record.texts, record.targets, strict=True)
    ]


def faults(path, **options):
    """The message for each faulty row."""
    return {fault["row"]: fault["message"] for fault in checked(path, **options)[0]["faults"]}

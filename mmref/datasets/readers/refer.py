"""The `refer` release of the RefCOCO sets and RefCLEF: `refs(SCHEME).p` and `instances.json`."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mmref.datasets.readers.raw import (
    MALFORMED,
    Annotations,
    Collector,
    RawRecord,
    describe,
    read_box,
    read_categories,
    read_size,
)
from mmref.datasets.readers.text_files import load_json
from mmref.utils.errors import MMRefError
from mmref.utils.pickles import load_plain_pickle

INSTANCES = "instances.json"
DEFAULT_SCHEMES = ("unc", "umd")


class _Ref(NamedTuple):
    row: int
    split: str
    photo_id: str
    object_id: str
    texts: list[str]


class _Instances(NamedTuple):
    """Keyed by ids as strings, since RefCLEF writes some as strings and some as numbers."""

    photos: dict[str, dict[str, Any]]
    objects: dict[str, list[dict[str, Any]]]
    categories: dict[str, str]


def schemes_in(folder: Path) -> list[str]:
    return sorted(file.name[len("refs(") : -len(").p")] for file in folder.glob("refs(*).p"))


def refs_file(folder: Path, scheme: str | None) -> Path:
    present = schemes_in(folder)
    wanted = (scheme.casefold(),) if scheme else DEFAULT_SCHEMES
    for name in wanted:
        if name in present:
            return folder / f"refs({name}).p"
    raise MMRefError(
        f"{folder} has no split scheme {' or '.join(map(repr, wanted))}. "
        f"Pass --scheme with one of: {', '.join(present)}."
    )


def load_refs(file: Path) -> list[dict[str, Any]]:
    refs = load_plain_pickle(file)
    if not isinstance(refs, list):
        raise MMRefError(f"{file} does not hold a list of refs. Use the file of the refer release.")
    return refs


def read_refer(file: Path) -> Annotations:
    """Read one `refs(SCHEME).p` with the instances beside it. A row is a ref."""
    collector = Collector(file, "refer")
    _join(_slim_refs(collector), _load_instances(file.with_name(INSTANCES)), collector)
    return collector.finish()


def _slim_refs(collector: Collector) -> list[_Ref]:
    """What is used of each ref, so that the rest is freed before the instances are read."""
    refs = []
    for row, ref in enumerate(load_refs(collector.file), 1):
        splits: list[str] = []
        try:
            splits = _splits_of(ref["split"])
            texts = [
                sentence["sent"] if "sent" in sentence else " ".join(sentence["tokens"])
                for sentence in ref["sentences"]
            ]
            for split in splits:
                refs.append(_Ref(row, split, str(ref["image_id"]), str(ref["ann_id"]), texts))
        except MALFORMED as error:
            collector.reject(row, splits[0] if len(splits) == 1 else None, error)
    return refs


def _join(refs: list[_Ref], instances: _Instances, collector: Collector) -> None:
    photos: dict[tuple[str, str], tuple[RawRecord, dict[str, int]]] = {}
    for ref in refs:
        key = ref.split, ref.photo_id
        try:
            if key not in photos:
                photos[key] = _start_photo(collector, instances, *key)
            _add_ref(*photos[key], ref, instances)
        except MALFORMED as error:
            collector.reject(ref.row, ref.split, error, ref.texts)


def _load_instances(file: Path) -> _Instances:
    content = load_json(file)
    try:
        objects = defaultdict(list)
        for annotation in content["annotations"]:
            objects[str(annotation["image_id"])].append(annotation)
        return _Instances(
            {str(photo["id"]): photo for photo in content["images"]},
            objects,
            read_categories(content),
        )
    except MALFORMED as error:
        raise MMRefError(f"{file} is not a COCO instances file. {describe(error)}") from error


def _splits_of(label: str) -> list[str]:
    """RefCLEF's "testAB" marks a ref that is in both testA and testB."""
    if label.startswith("test") and re.fullmatch("test[ABC]{2,}", label):
        return [f"test{letter}" for letter in label.removeprefix("test")]
    return [label]


def _start_photo(
    collector: Collector, instances: _Instances, split: str, photo_id: str
) -> tuple[RawRecord, dict[str, int]]:
    """A raw record with all the photo's single objects, and their places in it by annotation id."""
    photo = instances.photos.get(photo_id)
    if photo is None:
        raise MMRefError(f"Photo {photo_id} is not in {INSTANCES}. Use the files of one release.")
    number = int(photo_id) if photo_id.isdecimal() else None
    raw = collector.photo(split, photo["file_name"], read_size(photo), number)
    places = {
        str(annotation["id"]): _add_object(raw, annotation, instances)
        for annotation in instances.objects[photo_id]
        if not annotation.get("iscrowd")
    }
    return raw, places


def _add_object(raw: RawRecord, annotation: dict[str, Any], instances: _Instances) -> int:
    raw.boxes.append(read_box(annotation["bbox"], sized=True))
    raw.categories.append(instances.categories.get(str(annotation.get("category_id")), ""))
    raw.box_rows.append(None)
    return len(raw.boxes) - 1


def _add_ref(raw: RawRecord, places: dict[str, int], ref: _Ref, instances: _Instances) -> None:
    if ref.object_id not in places:  # A crowd counts as an object only if somebody refers to it.
        annotations = instances.objects[ref.photo_id]
        crowd = next((item for item in annotations if str(item["id"]) == ref.object_id), None)
        if crowd is None:
            raise MMRefError(
                f"Object {ref.object_id} of {raw.name} is not in {INSTANCES}. "
                "Use the files of one release."
            )
        places[ref.object_id] = _add_object(raw, crowd, instances)
    raw.texts.extend(ref.texts)
    raw.targets.extend([(places[ref.object_id],)] * len(ref.texts))
    raw.text_rows.extend([ref.row] * len(ref.texts))

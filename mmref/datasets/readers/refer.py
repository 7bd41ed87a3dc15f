"""The `refer` release of the RefCOCO sets and RefCLEF: `refs(SCHEME).p` and `instances.json`.

gRefCOCO has the same layout, with `grefs(SCHEME).json`.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from mmref.datasets.readers.coco_files import CocoFile
from mmref.datasets.readers.raw import (
    MALFORMED,
    Annotations,
    Collector,
    RawRecord,
    read_box,
    read_size,
)
from mmref.datasets.readers.text_files import load_json
from mmref.utils.errors import MMRefError
from mmref.utils.pickles import load_plain_pickle

INSTANCES = "instances.json"
DEFAULT_SCHEMES = ("unc", "umd")
_REFS_NAME = re.compile(r"g?refs\((.*)\)\.(?:p|json)")


class _Ref(NamedTuple):
    row: int
    split: str
    photo_id: str
    object_ids: tuple[str, ...]
    texts: list[str]


def is_refs_file(file: Path) -> bool:
    return file.suffix.casefold() == ".p" or bool(_REFS_NAME.fullmatch(file.name))


def schemes_in(folder: Path) -> dict[str, Path]:
    """Each scheme's file."""
    files = sorted(folder.glob("*refs(*).*"))
    return {name[1]: file for file in files if (name := _REFS_NAME.fullmatch(file.name))}


def refs_file(folder: Path, scheme: str | None) -> Path:
    present = schemes_in(folder)
    wanted = (scheme.casefold(),) if scheme else DEFAULT_SCHEMES
    for name in wanted:
        if name in present:
            return present[name]
    raise MMRefError(
        f"{folder} has no split scheme {' or '.join(map(repr, wanted))}. "
        f"Pass --scheme with one of: {', '.join(present)}."
    )


def load_refs(file: Path) -> list[dict[str, Any]]:
    refs = load_json(file) if file.suffix == ".json" else load_plain_pickle(file)
    if not isinstance(refs, list):
        raise MMRefError(f"{file} does not hold a list of refs. Use the file of the refer release.")
    return refs


def read_refer(file: Path, with_masks: bool = False) -> Annotations:
    """Read one scheme's refs with the instances beside them. A row is a ref."""
    collector, beside = Collector(file, "refer"), file.with_name(INSTANCES)
    _join(_slim_refs(collector), CocoFile.of(beside, load_json(beside, with_masks)), collector)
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
                refs.append(_Ref(row, split, str(ref["image_id"]), _object_ids(ref), texts))
        except MALFORMED as error:
            collector.reject(row, splits[0] if len(splits) == 1 else None, error)
    return refs


def _object_ids(ref: dict[str, Any]) -> tuple[str, ...]:
    """gRefCOCO lists them, and has [-1] for no target."""
    ids = ref["ann_id"] if isinstance(ref["ann_id"], list) else [ref["ann_id"]]
    return () if ref["ann_id"] == [-1] or ref.get("no_target") else tuple(map(str, ids))


def _join(refs: list[_Ref], instances: CocoFile, collector: Collector) -> None:
    entries = {str(x.get("id")): x for x in instances.photos if isinstance(x, dict)}
    photos: dict[tuple[str, str], tuple[RawRecord, dict[str, int]]] = {}
    for ref in refs:
        key = ref.split, ref.photo_id
        try:
            if key not in photos:
                photos[key] = _start_photo(collector, instances, entries.get(ref.photo_id), *key)
            _add_ref(*photos[key], ref, instances)
        except MALFORMED as error:
            collector.reject(ref.row, ref.split, error, ref.texts)


def _splits_of(label: str) -> list[str]:
    """RefCLEF's "testAB" marks a ref that is in both testA and testB."""
    if label.startswith("test") and re.fullmatch("test[ABC]{2,}", label):
        return [f"test{letter}" for letter in label.removeprefix("test")]
    return [label]


def _start_photo(
    collector: Collector, instances: CocoFile, photo: Any, split: str, photo_id: str
) -> tuple[RawRecord, dict[str, int]]:
    """A raw record with all the photo's single objects, and their places in it by annotation id."""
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


def _add_object(raw: RawRecord, annotation: dict[str, Any], instances: CocoFile) -> int:
    raw.boxes.append(read_box(annotation["bbox"], sized=True))
    raw.categories.append(instances.category(annotation))
    raw.box_rows.append(None)
    raw.add_mask(None, len(raw.boxes) - 1, annotation.get("segmentation"))
    return len(raw.boxes) - 1


def _add_ref(raw: RawRecord, places: dict[str, int], ref: _Ref, instances: CocoFile) -> None:
    for object_id in ref.object_ids:
        if object_id not in places:  # A crowd counts as an object only if somebody refers to it.
            annotations = instances.objects[ref.photo_id]
            crowd = next((item for item in annotations if str(item["id"]) == object_id), None)
            if crowd is None:
                raise MMRefError(
                    f"Object {object_id} of {raw.name} is not in {INSTANCES}. "
                    "Use the files of one release."
                )
            places[object_id] = _add_object(raw, crowd, instances)
    raw.texts.extend(ref.texts)
    raw.targets.extend([tuple(map(places.__getitem__, ref.object_ids))] * len(ref.texts))
    raw.text_rows.extend([ref.row] * len(ref.texts))

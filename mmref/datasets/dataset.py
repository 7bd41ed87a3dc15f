"""MMEngine data sets in which one sample is one photo with all its expressions."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmref.datasets.selection import MissingSplitError, select
from mmref.datasets.sources import open_sources
from mmref.datasets.transforms.pipeline import Pipeline, Steps
from mmref.datasets.validation import PhotoCheck
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.garbage import collection_paused
from mmref.utils.nested import nested_dicts

__all__ = ["ExpressionDataset", "MissingSplitError", "RecordDataset", "SkippedSampleError"]


class SkippedSampleError(MMRefError):
    """Training counts these and goes on. Validation must score every expression, so it stops."""

    def __init__(self, photo: str) -> None:
        super().__init__(photo)
        self.photo = photo

    def __str__(self) -> str:
        return f"The pipeline gave None for {self.photo}. Only a training pipeline may skip photos."


class RecordDataset(BaseDataset):
    """Records, held as one byte array so that loader workers share them.

    The pipeline receives `record`, `sample_idx`, `img_path` and `gt_bboxes_labels`, which index
    `metainfo["classes"]`. Its steps get `frame` unless they have one. Records with no
    expression are left out.
    """

    def __init__(
        self, records: Sequence[Record], pipeline: Steps = (), frame: dict | None = None
    ) -> None:
        self._unpacked = [record for record in records if record.texts]
        classes = sorted({name for record in self._unpacked for name in record.categories})
        self._labels = {name: index for index, name in enumerate(classes)}
        super().__init__(metainfo={"classes": tuple(classes)})
        self.pipeline = Pipeline(pipeline, frame)

    def __getitem__(self, idx: int) -> dict[str, Any]:
        """MMEngine's own silently swaps a sample that the pipeline drops for a random other."""
        if (sample := self.prepare_data(idx)) is None:
            raise SkippedSampleError(self.get_data_info(idx)["record"].image)
        return sample

    def load_data_list(self) -> list[dict[str, Any]]:
        records, self._unpacked = self._unpacked, []
        return [{"record": record} for record in records]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        info = super().get_data_info(range(len(self))[idx])
        labels = [self._labels[name] for name in info["record"].categories]
        return {
            **info,
            "img_path": info["record"].image,
            "gt_bboxes_labels": np.array(labels, np.int64),
        }

    def get_cat_ids(self, idx: int) -> list[int]:
        return self.get_data_info(idx)["gt_bboxes_labels"].tolist()

    def records(self) -> Iterator[Record]:
        for index in range(len(self)):
            yield super().get_data_info(index)["record"]


@DATASETS.register_module()
class ExpressionDataset(RecordDataset):
    """Referring expressions from any supported annotation files. Faults are refused at once.

    Args:
        path: A refer root, one set's folder, an annotation file, or a list of those.
        split: A name, a list of names, "all" for every held-out split, or None for the first
            held-out one ("val" if there is one). In a file without splits, "train" and "val" are
            seeded shares of the photos, and None and "all" take every row.
        sets: The sets to take from a refer root; all by default. Ignored for other paths.
        scheme: The split scheme of refer sets; unc or else umd by default.
        images: The folder of the photos, if they are not in a usual place.
        training: Leave out each photo that any set holds out, unless one published set is used
            alone. Make one sample of a photo that sets share.
        held_out_by: Further data, whose held-out photos are left out of training too.
        max_photos: Keep a seeded sample of this many photos.
        check_photos: False leaves the photos untouched, for work on boxes and texts alone.
        frame: The model's, for the steps that place the photo on a canvas.
        with_masks: Read and check the objects' masks, as is done for a pipeline that loads them.
    """

    def __init__(
        self,
        path: StrPath | Sequence[StrPath],
        split: str | Sequence[str] | None,
        sets: Sequence[str] | None = None,
        scheme: str | None = None,
        images: StrPath | None = None,
        training: bool = False,
        pipeline: Steps = (),
        max_photos: int | None = None,
        seed: int = 0,
        check_photos: bool = True,
        held_out_by: Sequence[StrPath] = (),
        frame: dict | None = None,
        with_masks: bool = False,
    ) -> None:
        with_masks = with_masks or any(x.get("with_mask") for _, x in nested_dicts(list(pipeline)))
        with collection_paused():
            selection = select(
                open_sources(path, sets, scheme, images, with_masks),
                split,
                training=training,
                held_out_by=open_sources(held_out_by) if training and held_out_by else (),
                max_photos=max_photos,
                seed=seed,
                photo_check=PhotoCheck.HEADER if check_photos else PhotoCheck.NONE,
            )
            super().__init__(
                _merged(selection.records) if training else selection.records, pipeline, frame
            )
        self.differs_from_first_release = selection.differs_from_first_release
        for remark in selection.remarks:
            print_log(remark, logger="current")
        for warning in selection.warnings:
            print_log(warning, logger="current", level=logging.WARNING)
        parts = dict.fromkeys(f"{item.set_name} {item.split}".strip() for item in selection.records)
        expressions = sum(len(record.texts) for record in selection.records)
        print_log(
            f"Loaded {expressions:,} expressions in {len(self):,} samples from {', '.join(parts)}.",
            logger="current",
        )


def records_of(dataset: Any) -> Iterator[Record]:
    """A data set's records, through any of MMEngine's wrappers. A detector's has none."""
    if isinstance(dataset, RecordDataset):
        yield from dataset.records()
    elif dataset is not None:
        for part in getattr(dataset, "datasets", [getattr(dataset, "dataset", None)]):
            yield from records_of(part)


def _merged(records: Sequence[Record]) -> list[Record]:
    """One record for a photo and its objects, so that sets which share them share the work."""
    merged: dict[tuple, Record] = {}
    for record in records:
        key = record.image, record.boxes.tobytes(), record.categories
        if first := merged.get(key):
            targets = np.concatenate([first.targets, record.targets])
            pairs = itertools.zip_longest(first.masks, record.masks)
            masks = tuple(mask or other for mask, other in pairs)
            record = replace(first, texts=first.texts + record.texts, targets=targets, masks=masks)
        merged[key] = record
    return list(merged.values())

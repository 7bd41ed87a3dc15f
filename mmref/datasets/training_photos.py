"""The photos that a model was trained on, which are left out of its scores."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmref.datasets.dataset import MissingSplitError, RecordDataset
from mmref.datasets.identity import DIGEST_LENGTH, photo_digests, text_digest
from mmref.datasets.readers.raw import is_held_out
from mmref.datasets.selection import select
from mmref.datasets.sources import open_sources
from mmref.datasets.validation import PhotoCheck
from mmref.structures.records import Record
from mmref.utils.building import building
from mmref.utils.errors import MMRefError
from mmref.utils.nested import Json


@dataclass(frozen=True)
class TrainingPhotos:
    """Digests of photos, and of the published splits that share some of them by design."""

    digests: frozenset[str] = frozenset()
    is_known: bool = True

    @classmethod
    def of(cls, description: Json) -> "TrainingPhotos":
        """Those of a stored model. One that lists none may still say where its data is."""
        listed = description.get("training_photos")
        if listed is None:
            found = cls().including(_training_records(description.get("data") or {})).digests
            return cls(found, is_known=bool(found))
        if not isinstance(listed, str) or len(listed) % DIGEST_LENGTH:
            raise MMRefError("The model's `training_photos` is damaged. Fetch the model again.")
        starts = range(0, len(listed), DIGEST_LENGTH)
        return cls(frozenset(listed[start : start + DIGEST_LENGTH] for start in starts))

    def including(self, records: Iterable[Record]) -> "TrainingPhotos":
        photos = {(record.image, record.shared_in) for record in records}
        digests = photo_digests(path for path, _ in photos).values()
        schemes = {text_digest(scheme) for _, scheme in photos if scheme}
        return TrainingPhotos(self.digests.union(schemes, *digests))

    def packed(self) -> str:
        return "".join(sorted(self.digests))

    def unseen(self, records: Sequence[Record]) -> list[Record]:
        digests = photo_digests(record.image for record in records if self.digests)
        return [x for x in records if self.digests.isdisjoint(digests.get(x.image, ()))]

    def choose(
        self, records: Sequence[Record], split: object, keeps_all: bool = False
    ) -> tuple[list[int], dict[str, int]]:
        """The places of the records to score, and counts of the training photos among them all.

        Args:
            split: What the user asked for. A training split that is asked for is scored whole.
        """
        digests = photo_digests(record.image for record in records if self.digests)
        kept, scored, left_out, expressions = [], set(), set(), 0
        for place, record in enumerate(records):
            if not self.digests.isdisjoint(digests.get(record.image, ())):
                is_asked_for = split and record.split and not is_held_out(record.split)
                is_by_design = record.shared_in and text_digest(record.shared_in) in self.digests
                if not (keeps_all or is_asked_for or is_by_design):
                    left_out.add(record.image)
                    expressions += len(record.texts)
                    continue
                scored.add(record.image)
            kept.append(place)
        if left_out and not kept:
            raise MissingSplitError(
                f"The model was trained on every photo of this data ({len(left_out):,}), so none "
                "is left to score. Give other photos. To score these all the same, pass "
                "--keep-training-photos, or in a config set keep_training_photos=True."
            )
        return kept, {
            "training_photos_left_out": len(left_out),
            "training_expressions_left_out": expressions,
            "training_photos_scored": len(scored),
        }

    def left_out_of(self, loader: Any, keeps_all: bool = False) -> Any:
        """The config of a loader for scoring, with its data set built and these taken out."""
        if not (self.digests and isinstance(loader, dict) and isinstance(loader["dataset"], dict)):
            return loader
        with building("data loader"):
            dataset = DATASETS.build(loader["dataset"])
        if isinstance(dataset, RecordDataset):
            split = loader["dataset"].get("split")
            kept, counts = self.choose(list(dataset.records()), split, keeps_all)
            dataset.get_subset_(kept)
            for remark in describe_counts(counts):
                print_log(remark, "current", logging.WARNING)
        return {**loader, "dataset": dataset}


def describe_counts(counts: dict) -> list[str]:
    remarks = []
    if photos := counts["training_photos_left_out"]:
        remarks.append(
            f"Left out, as the model was trained on them: {photos:,} photos with "
            f"{counts['training_expressions_left_out']:,} expressions."
        )
    if photos := counts["training_photos_scored"]:
        remarks.append(f"Scored, though the model was trained on them: {photos:,} photos.")
    if counts.get("training_photos_unknown"):
        remarks.append(
            "The model lists no training photos and its data is not here, so none was left out."
        )
    return remarks


def _training_records(data: Json) -> list[Record]:
    """What the first release, which told photos apart by name, trained on, if that is here."""
    if data.get("type") != "ExpressionDataset":
        return []
    try:
        return select(
            open_sources(data["path"], data.get("sets"), data.get("scheme"), data.get("images")),
            "train",
            training=True,
            held_out_by=open_sources(data["held_out_by"]) if data.get("held_out_by") else (),
            max_photos=data.get("max_photos"),
            seed=data.get("seed", 0),
            photo_check=PhotoCheck.NONE,
            finds_copies=False,
        ).records
    except (MMRefError, OSError, LookupError, TypeError, ValueError, AttributeError):
        return []  # The entry may be a stranger's, and hold anything.

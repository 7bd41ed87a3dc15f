"""Counts a data set and finds every fault in it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from mmref.datasets.identity import first_copies
from mmref.datasets.readers.raw import Finding, is_held_out, split_order
from mmref.datasets.sources import Source
from mmref.datasets.validation import PhotoCheck, Validator, Verdict
from mmref.structures.records import Record
from mmref.utils.garbage import collection_paused


def check_sources(
    sources: Sequence[Source], open_photos: bool = True
) -> tuple[dict[str, Any], list[Record]]:
    """The report that `mmref check --json` prints, and the usable records."""
    photo_check = PhotoCheck.PIXELS if open_photos else PhotoCheck.NONE
    verdicts = [_judge(source, photo_check) for source in sources]
    records = [record for verdict in verdicts for record in verdict.records]
    firsts = first_copies((record.image for record in records), reads=open_photos)
    shared = [*_shared_photos(sources, records, firsts), *_copies(sources, verdicts, firsts)]
    report = _summarise(verdicts, shared)
    if len(sources) > 1:
        report["parts"] = {
            source.name: _summarise(
                [verdict], [note for note in shared if note.file == str(source.annotations.file)]
            )
            for source, verdict in zip(sources, verdicts, strict=True)
        }
    return report, records


def _judge(source: Source, photo_check: PhotoCheck) -> Verdict:
    validator = Validator(source, photo_check)
    validator.include_faults(source.annotations.splits)
    for split in source.annotations.splits:
        with collection_paused():
            raw_records = source.annotations.raw_records(split)
        validator.judge(split, raw_records, source.locate([raw.name for raw in raw_records]))
    verdict = validator.verdict
    if not verdict.records and not verdict.faults:
        message = "No row has an expression. Give the text of the objects that are referred to."
        verdict.row_faults.append(Finding(str(source.annotations.file), None, message))
    return verdict


def _summarise(verdicts: Sequence[Verdict], shared: Sequence[Finding]) -> dict[str, Any]:
    splits = defaultdict(list)
    for verdict in verdicts:
        for record in verdict.records:
            splits[record.split].append(record)
    notes = [*shared, *(note for verdict in verdicts for note in verdict.notes)]
    return {
        "splits": {name or "all": _count(splits[name]) for name in sorted(splits, key=split_order)},
        "faults": [fault._asdict() for verdict in verdicts for fault in verdict.faults],
        "notes": [note._asdict() for note in notes],
    }


def _count(records: Sequence[Record]) -> dict[str, int]:
    mentioned = sum(int(record.is_mentioned.sum()) for record in records)
    counts = Counter(count for record in records for count in record.targets.sum(1).tolist())
    return {
        "photos": len(set(first_copies((x.image for x in records), reads=False).values())),
        "objects": mentioned,
        "expressions": counts.total(),
        "unmentioned": sum(len(record.boxes) for record in records) - mentioned,
        "no_target": counts[0],
        "multi_target": counts.total() - counts[0] - counts[1],
        "masks": sum(mask is not None for record in records for mask in record.masks),
    }


def _copies(
    sources: Sequence[Source], verdicts: Sequence[Verdict], firsts: dict[str, str]
) -> Iterator[Finding]:
    for source, verdict in zip(sources, verdicts, strict=True):
        copies = defaultdict(list)
        for path in sorted({record.image for record in verdict.records}):
            copies[firsts[path]].append(path)
        for first, *others in copies.values():
            if others:
                message = f"{first} is the same photo as {', '.join(others)}."
                yield Finding(str(source.annotations.file), None, message)


def _shared_photos(
    sources: Sequence[Source], records: Sequence[Record], firsts: dict[str, str]
) -> Iterator[Finding]:
    """Notes on photos that are trained on in one place and held out in another."""
    training: dict[str, dict[str, str]] = defaultdict(dict)
    held_out: dict[str, set[str]] = defaultdict(set)
    for record in records:
        if is_held_out(record.split):
            held_out[record.set_name].add(firsts[record.image])
        elif record.split:
            training[record.set_name][firsts[record.image]] = record.image
    across_sets: set[str] = set()
    for trained, tested in itertools.product(sources, repeat=2):
        photos = training[trained.name]
        if shared := photos.keys() & held_out[tested.name]:
            across_sets |= shared
            holder = "it" if tested is trained else tested.name
            message = (
                f"{len(shared):,} of the training photos of {trained.name} are held out by "
                f"{holder}, such as {min(photos[key] for key in shared).rpartition('/')[2]}."
            )
            yield Finding(str(trained.annotations.file), None, message)
    if across_sets and len(sources) > 1:
        message = f"Training on these sets together leaves out {len(across_sets):,} shared photos."
        yield Finding(", ".join(source.name for source in sources), None, message)

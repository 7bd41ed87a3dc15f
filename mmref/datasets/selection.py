"""Which splits and photos of some sets make up one data set."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mmref.core.errors import MMRefError
from mmref.core.records import Record
from mmref.datasets.readers.drafts import UNSPLIT, Draft, Finding, is_held_out, spell_split
from mmref.datasets.readers.published import coco_id
from mmref.datasets.sources import Source
from mmref.datasets.validation import PhotoCheck, Validator, Verdict

VALIDATION_SHARE = 0.1
# The official releases have a few wordless sentences and empty boxes that users cannot mend.
TOLERATED_SHARE = 0.005
FINDINGS_SHOWN = 5


class MissingSplitError(MMRefError):
    """The split that was asked for is not in the data."""


@dataclass
class Selection:
    """The chosen records, and what the user should be told about the choice."""

    records: list[Record] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def select(
    sources: Sequence[Source],
    split: str | Sequence[str] | None,
    *,
    training: bool = False,
    held_out_by: Sequence[Source] = (),
    max_photos: int | None = None,
    seed: int = 0,
    photo_check: PhotoCheck = PhotoCheck.HEADER,
) -> Selection:
    """The records of `split`, whose meaning `ExpressionDataset` describes."""
    if max_photos is not None and max_photos < 1:
        raise MMRefError(f"max_photos is {max_photos}. Make it at least 1, or None for all.")
    selection = Selection()
    chosen = list(zip(sources, _choose_splits(sources, split, seed), strict=True))
    parts = {
        (source.name, name): _photos(source, name, seed)
        for source, names in chosen
        for name in names
    }
    if training:
        _handle_held_out(parts, [*sources, *held_out_by], seed, selection)
    if max_photos is not None:
        paths = (path for photos in parts.values() for draft, path in photos if draft.texts)
        kept = set(_shuffled(paths, seed)[:max_photos])
        parts = {key: [item for item in photos if item[1] in kept] for key, photos in parts.items()}
    for source, names in chosen:
        if not names:
            selection.remarks.append(f"{source.name} has no such split, and is not used here.")
            continue
        validator = Validator(source, photo_check)
        validator.include_faults([*names, UNSPLIT])
        for name in names:
            photos = parts.pop((source.name, name))
            validator.judge(name, [draft for draft, _ in photos], [path for _, path in photos])
        _accept(source, validator.verdict, selection)
    if not selection.records:
        raise MMRefError(
            f"No expressions are left in {', '.join(source.name for source in sources)} for this "
            f"split. {' '.join([*selection.remarks, 'Add rows with text, or choose another.'])}"
        )
    return selection


def photo_key(path: str) -> int | str:
    """What tells photos apart. A COCO photo is the same one in whichever folder it is kept."""
    number = coco_id(path)
    return path if number is None else number


def _choose_splits(
    sources: Sequence[Source], split: str | Sequence[str] | None, seed: int
) -> list[list[str]]:
    for source in sources:
        if not source.annotations.splits:
            raise _refusal(source, [fault for _, fault in source.annotations.faults])
    present = [source.annotations.splits for source in sources]
    if split is None or split == "all":
        scored = [
            [name for name in names if name == UNSPLIT or is_held_out(name)] for names in present
        ]
        if split is None:
            return [names[:1] for names in (scored if any(scored) else present)]
        if any(scored):
            return scored
    wanted = [split] if isinstance(split, str) else split
    offered = [_offered_splits(source, seed) for source in sources]
    spelt = dict.fromkeys(spell_split(name).casefold() for name in wanted)
    known = {name.casefold() for names in offered for name in names}
    if not wanted or any(name not in known for name in spelt):
        missing = [name for name in wanted if spell_split(name).casefold() not in known]
        choices = "; ".join(
            f"{source.name} has {', '.join(names)}"
            for source, names in zip(sources, offered, strict=True)
        )
        what = "held-out split" if split == "all" else f"split {', '.join(map(repr, missing))}"
        raise MissingSplitError(f"There is no {what}: {choices}. Choose from those.")
    return [[name for name in names if name.casefold() in spelt] for names in offered]


def _offered_splits(source: Source, seed: int) -> list[str]:
    if source.annotations.splits != [UNSPLIT]:
        return source.annotations.splits
    has_val = _seeded_validation(source.annotations.drafts(UNSPLIT), seed)
    return ["train", "val"] if has_val else ["train"]


def _photos(source: Source, split: str, seed: int) -> list[tuple[Draft, str]]:
    """Each draft of a split, with its photo's path."""
    if split in source.annotations.splits:
        drafts = source.annotations.drafts(split)
    else:
        drafts = source.annotations.drafts(UNSPLIT)
        validation = _seeded_validation(drafts, seed)
        drafts = [draft for draft in drafts if (draft.name in validation) == (split == "val")]
    return list(zip(drafts, source.locate([draft.name for draft in drafts]), strict=True))


def _seeded_validation(drafts: Sequence[Draft], seed: int) -> set[str]:
    names = _shuffled((draft.name for draft in drafts if draft.texts), seed)
    return set(names[: max(1, round(len(names) * VALIDATION_SHARE))] if len(names) > 1 else ())


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Distinct photos in an order that depends neither on the rows' order nor on their folder."""

    def rank(name: str) -> tuple[bytes, str]:
        file_name = name.rpartition("/")[2]
        return hashlib.sha256(f"{seed}/{file_name}".encode(errors="replace")).digest(), name

    return sorted(set(names), key=rank)


def _handle_held_out(
    parts: dict[tuple[str, str], list[tuple[Draft, str]]],
    sources: Sequence[Source],
    seed: int,
    selection: Selection,
) -> None:
    held_out = {
        photo_key(path)
        for source in sources
        for name in _offered_splits(source, seed)
        if is_held_out(name) and (source.name, name) not in parts
        for _, path in _photos(source, name, seed)
    }
    shared = held_out & {photo_key(path) for photos in parts.values() for _, path in photos}
    if len(sources) > 1:
        for key, photos in parts.items():
            parts[key] = [photo for photo in photos if photo_key(photo[1]) not in shared]
        selection.remarks.append(
            f"Left out {len(shared):,} training photos that one of the sets holds out."
        )
    elif shared:
        selection.warnings.append(
            f"{len(shared):,} training photos of {sources[0].name} are also in its held-out "
            "splits. They are kept, as its own splits say."
        )


def _accept(source: Source, verdict: Verdict, selection: Selection) -> None:
    expressions = sum(len(record.texts) for record in verdict.records)
    tolerated = 0 if source.annotations.kind == "table" else expressions * TOLERATED_SHARE
    if verdict.photo_faults or len(verdict.row_faults) > tolerated:
        raise _refusal(source, verdict.faults)
    if verdict.row_faults:
        selection.warnings.append(
            f"Left out {len(verdict.row_faults):,} unusable entries of {source.name}:"
            f"{_listing(verdict.faults)}"
        )
    if verdict.notes:
        selection.remarks.append(f"Notes on {source.name}:{_listing(verdict.notes)}")
    selection.records += verdict.records


def _refusal(source: Source, faults: Sequence[Finding]) -> MMRefError:
    return MMRefError(
        f"{source.name} has {len(faults):,} fault{'s' * (len(faults) != 1)}:{_listing(faults)}\n"
        f"`mmref check '{source.annotations.file}'` lists every fault."
    )


def _listing(findings: Sequence[Finding]) -> str:
    lines = [str(finding) for finding in findings[:FINDINGS_SHOWN]]
    if len(findings) > FINDINGS_SHOWN:
        lines.append(f"and {len(findings) - FINDINGS_SHOWN:,} more")
    return "".join(f"\n  {line}" for line in lines)

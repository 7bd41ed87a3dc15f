"""Which splits and photos of some sets make up one data set."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from mmref.datasets.identity import first_copies
from mmref.datasets.readers.raw import UNSPLIT, Finding, RawRecord, is_held_out, spell_split
from mmref.datasets.sources import Source
from mmref.datasets.validation import PhotoCheck, Validator, Verdict
from mmref.structures.records import Record
from mmref.utils.errors import MMRefError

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
    differs_from_first_release: bool = False  # Whose checkpoints must resume all the same.


Photos = list[tuple[RawRecord, str]]  # Raw records, each with its photo's path.


class _Splits:
    """One set's splits. A file without any has a seeded "train" and "val"."""

    def __init__(self, source: Source, seed: int, finds_copies: bool) -> None:
        self.source, self.seed, self.finds_copies = source, seed, finds_copies
        self.has_copies = False

    @property
    def offered(self) -> list[str]:
        if self.source.annotations.splits != [UNSPLIT]:
            return self.source.annotations.splits
        return ["train", "val"] if self._validation else ["train"]

    def photos(self, split: str) -> Photos:
        if split in self.source.annotations.splits:
            raw_records = self.source.annotations.raw_records(split)
        else:
            raw_records = self.source.annotations.raw_records(UNSPLIT)
            raw_records = [
                x for x in raw_records if (x.name in self._validation) == (split == "val")
            ]
        return list(
            zip(raw_records, self.source.locate([x.name for x in raw_records]), strict=True)
        )

    @cached_property
    def _validation(self) -> set[str]:
        paths = {raw.name: path for raw, path in self.photos(UNSPLIT) if raw.texts}
        firsts = first_copies(paths.values()) if self.finds_copies else {}
        copies = defaultdict(list)
        for name in _shuffled(paths, self.seed):
            copies[firsts.get(paths[name], name)].append(name)
        self.has_copies = len(copies) < len(paths)
        count = max(1, round(len(copies) * VALIDATION_SHARE)) if len(copies) > 1 else 0
        return {name for names in list(copies.values())[:count] for name in names}

    def shared_by_design(self) -> set[int | None]:
        """The ids of the photos that a refer scheme both trains on and holds out."""
        ids: dict[bool, set[int | None]] = {False: set(), True: set()}
        annotations = self.source.annotations
        for split in annotations.splits if annotations.kind == "refer" else ():
            ids[is_held_out(split)].update(x.image_id for x in annotations.raw_records(split))
        return (ids[False] & ids[True]) - {None}


def select(
    sources: Sequence[Source],
    split: str | Sequence[str] | None,
    *,
    training: bool = False,
    held_out_by: Sequence[Source] = (),
    max_photos: int | None = None,
    seed: int = 0,
    photo_check: PhotoCheck = PhotoCheck.HEADER,
    finds_copies: bool = True,
) -> Selection:
    """The records of `split`, whose meaning `ExpressionDataset` describes."""
    if max_photos is not None and max_photos < 1:
        raise MMRefError(f"max_photos is {max_photos}. Make it at least 1, or None for all.")
    selection = Selection()
    sets = [_Splits(source, seed, finds_copies) for source in sources]
    chosen = list(zip(sets, _choose_splits(sets, split), strict=True))
    parts = {(x.source.name, name): x.photos(name) for x, names in chosen for name in names}
    selection.differs_from_first_release = any(
        x.has_copies or x.source.annotations.kind in ("odvg", "mdetr") for x in sets
    )
    if training:
        others = [_Splits(source, seed, finds_copies) for source in held_out_by]
        _leave_out_held_out(parts, [*sets, *others], selection)
    if max_photos is not None:
        paths = (path for photos in parts.values() for raw, path in photos if raw.texts)
        kept = set(_shuffled(paths, seed)[:max_photos])
        parts = {key: [item for item in photos if item[1] in kept] for key, photos in parts.items()}
    for splits, names in chosen:
        source = splits.source
        if max_photos is not None:  # Rows that name no photo are in no sample of the photos.
            source = replace(source, annotations=replace(source.annotations, lost={}))
        if not names:
            selection.remarks.append(f"{source.name} has no such split, and is not used here.")
            continue
        validator = Validator(source, photo_check)
        validator.include_faults([*names, UNSPLIT])
        for name in names:
            photos = parts.pop((source.name, name))
            validator.judge(name, [raw for raw, _ in photos], [path for _, path in photos])
        if shared := splits.shared_by_design():
            scheme = f"{source.name}/{source.annotations.file.stem}"
            validator.verdict.records = [
                replace(record, shared_in=scheme) if record.image_id in shared else record
                for record in validator.verdict.records
            ]
        _accept(source, validator.verdict, selection)
    if not selection.records:
        raise MMRefError(
            f"No expressions are left in {', '.join(source.name for source in sources)} for this "
            f"split. {' '.join([*selection.remarks, 'Add rows with text, or choose another.'])}"
        )
    return selection


def _choose_splits(sets: Sequence[_Splits], split: str | Sequence[str] | None) -> list[list[str]]:
    sources = [x.source for x in sets]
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
    offered = [x.offered for x in sets]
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


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Distinct photos in an order that depends neither on the rows' order nor on their folder."""

    def rank(name: str) -> tuple[bytes, str]:
        file_name = name.rpartition("/")[2]
        return hashlib.sha256(f"{seed}/{file_name}".encode(errors="replace")).digest(), name

    return sorted(set(names), key=rank)


def _leave_out_held_out(
    parts: dict[tuple[str, str], Photos], sets: Sequence[_Splits], selection: Selection
) -> None:
    held_paths = {
        path
        for splits in sets
        for name in splits.offered
        if is_held_out(name) and (splits.source.name, name) not in parts
        for _, path in splits.photos(name)
    }
    paths = {path for photos in parts.values() for _, path in photos}
    first, is_alone = sets[0], len(sets) == 1
    firsts = first_copies(paths | held_paths, reads=first.finds_copies and bool(held_paths))
    held_out = {firsts[path] for path in held_paths}
    shared = {path for path in paths if firsts[path] in held_out}
    count = len({firsts[path] for path in shared})
    # A published scheme is trained on as it is. So is a table that would have no photo left.
    is_fixed = first.source.annotations.kind == "refer" or not first.finds_copies
    if is_alone and (is_fixed or shared == paths):
        if shared:
            selection.warnings.append(
                f"{count:,} training photos of {first.source.name} are also in its held-out "
                "splits. They are kept, as its own splits say."
            )
    elif shared or not is_alone:
        for key, photos in parts.items():
            parts[key] = [photo for photo in photos if photo[1] not in shared]
        holder = first.source.name if is_alone else "one of the sets"
        selection.remarks.append(f"Left out {count:,} training photos that {holder} holds out.")
        selection.differs_from_first_release |= bool(shared)


def _accept(source: Source, verdict: Verdict, selection: Selection) -> None:
    expressions = sum(len(record.texts) for record in verdict.records)
    tolerated = 0 if source.annotations.kind == "table" else expressions * TOLERATED_SHARE
    if verdict.photo_faults or len(verdict.row_faults) > tolerated:
        raise _refusal(source, verdict.faults)
    if verdict.row_faults:
        selection.warnings.append(
            f"Left out {len(verdict.row_faults):,} unusable entries of {source.name}. "
            "In a score, they count as misses:"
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

"""One self-contained HTML page about where a model goes wrong."""

import base64
import io
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from mmref.evaluation.figures import TARGET_COUNTS, is_whole_set, target_count
from mmref.evaluation.misses import KINDS, kind_of_miss
from mmref.evaluation.sets import MATCH_GIOU
from mmref.evaluation.statistics import is_hit, precision_interval
from mmref.structures.answers import Answer, Found
from mmref.structures.thresholds import HIT_IOU
from mmref.utils.files import StrPath, staged
from mmref.utils.photos import read_photo
from mmref.utils.words import split_words
from mmref.visualization.drawing import answer_marks, draw_boxes, resized

MISSES_SHOWN = 24
_SHOWN_OF_A_KIND = 8
_PICTURE_SIDE = 640

_WORD_KINDS = {
    "Order: second, last, ...": r"first|second|third|fourth|fifth|last|\d+(st|nd|rd|th)",
    "Left or right": r"(left|right)(most|hand)?",
    "Top, bottom or middle": r"(top|bottom)(most)?|upper|lower|middle|cent(er|re)",
    "Near or far: front, behind, ...": r"front|back|behind|near(est)?|clos(est|er)|f[au]r(thest)?",
    "Another relation: above, next, ...": r"above|below|under|next|beside|between",
}
_NO_POSITION = "No position word"

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 66rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
dl { display: grid; grid-template-columns: auto minmax(0, 1fr); gap: 0 1rem }
dt { font-weight: 600 }
dd { margin: 0 }
table { border-collapse: collapse; width: 100% }
th, td { padding: .25rem .5rem; text-align: right; border-bottom: 1px solid #ddd }
tr > :first-child { text-align: left; width: 30%; overflow-wrap: anywhere }
tr > :last-child { width: 25% }
.misses { display: grid; grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); gap: 1rem }
figure { margin: 0; overflow-wrap: anywhere }
svg { width: 100%; display: block }
img { width: 100%; height: 13rem; object-fit: contain; background: #f3f3f3; display: block }
.truth { color: #00803f }
.answer { color: #d81b60 }
small { color: #666 }
label { display: block; height: 13rem; cursor: zoom-in }
input { position: absolute; opacity: 0 }
input:focus-visible + img { outline: 2px solid #1a66cc }
input:checked + img { position: fixed; inset: 0; z-index: 1; height: 100%; background: #111e;
  cursor: zoom-out }
@media (max-width: 36rem) {
  body { margin-top: 1rem; padding: 0 .5rem; font-size: 14px }
  th, td { padding-inline: .2rem }
  th { font-size: 12px }
  .bar { display: none }
  tr > :first-child { width: 40% }
}
"""

# A way to group answers: the groups' names in order, and the number of an answer's group.
Grouping = tuple[Sequence[str], Callable[[dict], int]]


def _position_kind(row: dict) -> int:
    words = split_words(row["text"])
    kinds = enumerate(_WORD_KINDS.values())
    found = (number for number, kind in kinds if any(re.fullmatch(kind, word) for word in words))
    return next(found, len(_WORD_KINDS))


def _size_group(row: dict) -> int:
    share = row["share_of_photo"]
    return -1 if share is None else bisect_left([0.02, 0.05, 0.1, 0.25], share)


_BY_TARGETS: Grouping = (
    [name.capitalize() for name in TARGET_COUNTS],
    lambda row: TARGET_COUNTS.index(target_count(row)),
)
_GROUPINGS: dict[str, Grouping] = {
    "Words in the expression": (
        ["1 or 2", "3 or 4", "5 to 8", "9 or more"],
        lambda row: bisect_left([2, 4, 8], len(split_words(row["text"]))),
    ),
    "The object's share of the photo": (
        ["Up to 2%", "2 to 5%", "5 to 10%", "10 to 25%", "Over 25%", "No target"],
        _size_group,
    ),
    "Position words": ([*_WORD_KINDS, _NO_POSITION], _position_kind),
    "The model's score": (
        ["Up to 0.2", "0.2 to 0.4", "0.4 to 0.6", "0.6 to 0.8", "Over 0.8", "Not given"],
        lambda row: -1 if row["score"] is None else bisect_left([0.2, 0.4, 0.6, 0.8], row["score"]),
    ),
}


def _table(title: str, groups: dict[str, list[dict]], as_sets: bool) -> str:
    lines = [
        f"<h2>{escape(title)}</h2><table><tr><th><th>Expressions<th>Precision<th>95% interval"
        "<th class=bar>"
    ]
    for name, rows in groups.items():
        if rows:
            precision, low, high = (
                100 * x for x in precision_interval(rows, is_whole_set if as_sets else is_hit)
            )
            bar = (
                '<svg viewBox="0 0 100 6"><rect width="100" height="6" fill="#eee"/>'
                f'<rect width="{precision:.1f}" height="6" fill="#7aa7e0"/>'
                f'<rect x="{low:.1f}" y="2.5" width="{high - low:.1f}" height="1"/></svg>'
            )
            lines.append(
                f"<tr><td>{escape(name)}<td>{len(rows):,}<td>{precision:.1f}%"
                f"<td>{low:.1f} to {high:.1f}<td class=bar>{bar}"
            )
    return "\n".join([*lines, "</table>"])


def _figure(row: dict, as_sets: bool) -> str:
    photo, file = read_photo(row["image"]), io.BytesIO()
    scale = _PICTURE_SIDE / max(photo.size)
    facts = [] if row["score"] is None else [f"score {row['score']:.2f}"]
    if as_sets:
        objects = tuple(Found(x["box"], x["score"]) for x in row["objects"])
        marks = answer_marks(Answer(row["text"], None, 0, objects=objects), row["truths"])
        facts.append(f"{len(objects)} given, {len(row['truths'])} true")
    else:
        marks = answer_marks(Answer(row["text"], row["box"], 0), row["truth"])
        facts.append(f"IoU {row['iou']:.2f}")
    draw_boxes(resized(photo, scale), marks, scale).save(file, "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return (
        '<figure><label><input type="checkbox" aria-label="Enlarge">'
        f'<img src="{source}" alt="The photo, with the true boxes and the answer"></label>'
        f"<figcaption>{escape(row['text'])}<br><small>"
        f"{escape(', '.join([*facts, Path(row['image']).name]))}</small></figcaption></figure>"
    )


def _gallery(misses: list[dict], count: int, as_sets: bool) -> str:
    """The surest and most wrong of `misses`, one a photo."""

    def badness(row: dict) -> float:
        score = 1 if row["score"] is None else row["score"]
        if as_sets:
            return score * (1 - row["f1"]) if row["objects"] else 1 - score
        return score * (HIT_IOU - row["iou"])

    worst: dict[str, dict] = {}
    for row in sorted(misses, key=badness, reverse=True):
        if len(worst) < count and "unusable" not in row:
            worst.setdefault(row["image"], row)
    figures = "".join(_figure(row, as_sets) for row in worst.values())
    return f'<div class="misses">{figures or "None."}</div>'


def _kinds_of_miss(rows: list[dict]) -> tuple[str, str]:
    """A table of them, and the worst of each kind."""
    lines, galleries = ["<h2>Kinds of miss</h2><table><tr><th><th>Expressions<th>Share of all"], []
    for kind in KINDS:
        if misses := [row for row in rows if kind_of_miss(row) == kind]:
            lines.append(f"<tr><td>{kind}<td>{len(misses):,}<td>{len(misses) / len(rows):.1%}")
            galleries.append(f"<h3>{kind}</h3>{_gallery(misses, _SHOWN_OF_A_KIND, as_sets=True)}")
    return ("\n".join([*lines, "</table>"]), "".join(galleries)) if galleries else ("", "None.")


def write_report(
    rows: list[dict],
    parts: dict[str, list[dict]],
    path: StrPath,
    as_sets: bool = False,
    model: str = "",
) -> None:
    """Write the page.

    Args:
        as_sets: Judge each answer by all its objects, and not by its best guess.
        model: The name of what gave the answers, if it is known.
    """
    photos = {Path(row["image"]) for row in rows}
    folders = sorted({photo.parent.name for photo in photos})
    data = f"{', '.join(parts)}: {len(rows):,} expression{'s' * (len(rows) > 1)}"
    data += f" on {len(photos):,} photo{'s' * (len(photos) > 1)}"
    data += f" in {', '.join(folders[:3])}{', ...' * (len(folders) > 3)}"
    about = {"Model": model, "Data": data} if model else {"Data": data}
    facts = "".join(f"<dt>{escape(name)}<dd>{escape(value)}" for name, value in about.items())
    tables = [_table("Overall", {"All": rows, **(parts if len(parts) > 1 else {})}, as_sets)]
    if as_sets:
        rule = f"its boxes match the true ones one to one, each at a GIoU of at least {MATCH_GIOU}"
        kinds, pictures = _kinds_of_miss(rows)
        tables.append(kinds)
    else:
        rule = f"its IoU with the true box is at least {HIT_IOU}"
        pictures = _gallery([row for row in rows if not is_hit(row)], MISSES_SHOWN, as_sets)
    groupings = {"Targets": _BY_TARGETS, **_GROUPINGS} if as_sets else _GROUPINGS
    for title, (names, group_of) in groupings.items():
        groups: dict[str, list[dict]] = {name: [] for name in names}
        for row in rows:
            if "unusable" not in row:  # It has no box to group by.
                groups[names[group_of(row)]].append(row)
        tables.append(_table(title, groups, as_sets))
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(" · ".join(about.values()))}</title><style>{_STYLE}</style>
<h1>Where the model goes wrong</h1>
<dl>{facts}</dl>
<p>An answer is right if {rule}. Intervals come from a bootstrap over photos.</p>
{"".join(tables)}
<h2>The worst misses</h2>
<p>Sure and wrong, one a photo: <b class="truth">the truth</b> and
<b class="answer">the answer</b>. Click a picture to enlarge it.</p>
{pictures}</html>
"""
    with staged(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")

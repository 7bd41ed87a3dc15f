"""The figures of `mmref test` as text. Shares are in per cent."""

from collections.abc import Sequence


def format_table(figures: dict) -> str:
    """A row for each set and split, and one for all of them."""
    rows = {**figures.get("parts", {}), "all": figures}
    keys = {key for row in rows.values() for key in row}
    of_sets = ["precision@F1=1", "precision@F1=1_interval", "no_target_accuracy", "target_accuracy"]
    of_guesses = sorted(x for x in keys - {*of_sets} if x.startswith(("accuracy", "precision")))
    of_guesses.append("mean_iou")
    if "by_targets" in figures:
        lines = [
            *_table(rows, "expressions", of_sets),
            "\nBy the number of targets:",
            *_table(figures["by_targets"], "expressions", of_sets[:1]),
            "\nThe best guess, on the expressions with one target:",
            *_table(rows, "single_target_expressions", of_guesses),
        ]
    else:
        lines = _table(rows, "expressions", of_guesses)
    if "mask_miou" in figures:
        lines += ["\nMasks:", *_table(rows, "expressions", ["mask_miou", "mask_oiou"])]
    if "candidates_per_photo" in figures:
        lines.append(f"It chose among {figures['candidates_per_photo']:.1f} objects a photo.")
    if count := figures["unusable_expressions"]:
        lines.append(f"Unusable expressions, counted as misses: {count:,}.")
    remarks = _about_predictions if "missing_answers" in figures else _about_model
    return "\n".join([*lines, *remarks(figures)])


def _table(rows: dict[str, dict], count: str, shares: Sequence[str]) -> list[str]:
    cells = [["", "expressions", *("95% interval" if "interval" in x else x for x in shares)]]
    for name, row in rows.items():
        cells.append([name, f"{row[count]:,}", *(_percent(row.get(key)) for key in shares)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]


def _percent(value: float | list[float] | None) -> str:
    if isinstance(value, list):
        return " to ".join(f"{100 * end:.1f}" for end in value)
    return "-" if value is None else f"{100 * value:.2f}"


def _about_model(figures: dict) -> list[str]:
    from mmref.datasets.training_photos import describe_counts

    return [
        f"{figures['ms_per_photo']:.1f} ms a photo, {figures['ms_per_expression']:.1f} ms an "
        f"expression. Expressions with unknown words: {figures['with_unknown_words']:,}.",
        *describe_counts(figures),
    ]


def _about_predictions(figures: dict) -> list[str]:
    meanings = {
        "missing_answers": "Expressions with no line in the file, counted as misses",
        "unmatched_answers": "Lines that match no expression, which were ignored",
        "training_photos_left_out": "Photos left out, as the file says its model trained on them",
    }
    return [f"{meaning}: {figures[key]:,}." for key, meaning in meanings.items() if figures[key]]

"""Any objects and expressions, written as any kind of table, come back as they were."""

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from .annotation_files import checked

WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "sheet.csv": lambda table, path: table.rename(columns=str.title).to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "t.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "t.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "t.parquet": lambda table, path: table.to_parquet(path),
}
halves = st.integers(4, 1500).map(lambda count: count / 2)
texts = st.sampled_from(["NA", "null", "7", "007", "True", 'the "big" cup', "a; b, c", "左の杯"])
objects = st.dictionaries(
    st.tuples(st.sampled_from(["a.png", "é b.png"]), halves, halves, halves, halves),
    st.lists(texts, max_size=2, unique=True),
    max_size=5,
)


@settings(max_examples=60)
@given(objects, st.sampled_from(sorted(WRITERS)), st.booleans(), st.randoms(use_true_random=False))
def test_each_expression_keeps_its_object(tmp_path_factory, objects, name, has_corners, rng):
    objects |= {(image, 2.5, 2.0, 9.0, 9.0): ["cup"] for image in ("a.png", "é b.png")}
    rows, expected = [], {}
    for (image, x, y, w, h), said in objects.items():
        box = {"x1": x, "y1": y, "x2": x + w, "y2": y + h}
        expected[image, *box.values()] = sorted(said)
        box = box if has_corners else {"x": x, "y": y, "w": w, "h": h}
        rows += [{"image": image, "text": text, **box} for text in said or [""]]
    path = tmp_path_factory.mktemp("table") / name
    columns = rng.sample(list(rows[0]), 6)
    WRITERS[name](pd.DataFrame(rng.sample(rows, len(rows)), columns=columns), path)

    report, records = checked(path)
    assert report["faults"] == []
    assert sum(len(record.boxes) for record in records) == len(expected)
    assert expected == {
        (record.image.removeprefix(f"{path.parent}/"), *box): sorted(
            text
            for text, target in zip(record.texts, record.first_targets, strict=True)
            if target == row
        )
        for record in records
        for row, box in enumerate(record.boxes.tolist())
    }

import csv
import json
import random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmref import MMRefError
from mmref.datasets.readers import formats
from mmref.datasets.readers.table import read_delimited
from mmref.datasets.sources import open_sources
from mmref.datasets.writers.table import write_rows

from .annotation_files import HEADER, checked, faults, mentions, write_photo, write_table

COLUMNS = [*HEADER.split(","), "split"]
ROWS = [
    ["photos/a.png", "café ball, on the right", 100.5, 40, 144, 84, "train"],
    ["photos/a.png", "NA", 12, 20, 52, 60, "train"],
    ["photos/a.png", "null", 12, 20, 52, 60, "train"],
    ["photos/b.png", "7", 1, 2, 3, 4, "val"],
]
EXPECTED = [(row[6], row[0].removeprefix("photos/"), row[1], row[2:6]) for row in ROWS]
CLEAN = """image,text,x1,y1,x2,y2,split
photos/a.png,"café ball, on the right",100.5,40,144,84,train
photos/a.png,NA,12,20,52,60,train
photos/a.png,null,12,20,52,60,train
photos/b.png,7,1,2,3,4,val
"""
VARIANTS = {
    "clean": CLEAN,
    "spreadsheet": "\ufeffImage;Text;X1;Y1;X2;Y2;Split\r\n"
    "photos\\a.png;café ball, on the right;100,5;40;144;84;Train\r\n;;;;;;\r\n"
    "photos\\a.png;NA;12;20;52;60;TRAIN\r\n./photos/a.png;null;12,0;20;52;60;train.\r\n"
    "photos\\b.png;7;1;2;3;4;Validation\r\n\r\n",
    "tabs": CLEAN.replace(",", "\t").replace("ball\t", "ball,"),
    "spaces": CLEAN.replace(",", " , ").replace("ball , ", "ball,"),
    "title": f'Cups and balls; 5" prints, with text\n\n{CLEAN}',
    "joined files": CLEAN.replace("photos/b", f"{','.join(COLUMNS)}\nphotos/b"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "closing separators": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_read_alike(tmp_path, variant):
    assert mentions(write_table(tmp_path, VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.json", "t.tsv"])
def test_tables_that_pandas_writes(tmp_path, name):
    frame = (
        pd.DataFrame(ROWS, columns=COLUMNS).assign(annotator="someone").rename(columns=str.upper)
    )
    frame.loc[4] = ["photos/b.png", None, 5, 6, 7, 8, "val", "someone"]
    path = tmp_path / name
    {
        "t.parquet": lambda: frame.to_parquet(path),
        "t.jsonl": lambda: frame.astype({"X1": str}).to_json(path, orient="records", lines=True),
        "t.json": lambda: frame.to_json(path, orient="records", indent=2),
        "t.tsv": lambda: frame.to_csv(path, sep="\t"),
    }[name]()
    assert mentions(path) == EXPECTED
    assert checked(path)[0]["splits"]["val"]["unmentioned"] == 1


def test_column_names_declare_the_form_of_box(tmp_path):
    path = write_table(tmp_path, "h,w,y,x,text,image", "40,30,20,10,cup,a.png")
    assert mentions(path) == [("", "a.png", "cup", [10, 20, 40, 60])]


def test_rows_with_one_box_are_one_object_and_textless_rows_are_context(tmp_path):
    path = write_table(
        tmp_path,
        f"{HEADER},category",
        "a.png,left cup,1,2,30,40,",
        "a.png,,50,2,80,40,cup",
        "a.png,red one,1.0,2,30,40,Cup",
        'a.png,"   ",90,2,99,40,dog',
    )
    report, [record] = checked(path)
    assert record.boxes.tolist() == [[1, 2, 30, 40], [50, 2, 80, 40], [90, 2, 99, 40]]
    assert record.categories == ("cup", "cup", "dog")
    assert (record.texts, record.first_targets.tolist()) == (("left cup", "red one"), [0, 0])
    assert [note["row"] for note in report["notes"]] == [5]


@given(st.lists(st.text("=+-@\t\r' \",;é", max_size=5).map("{}cup".format), min_size=1))
def test_written_texts_are_no_formulas_and_read_back_as_typed(tmp_path_factory, texts):
    texts = [text.lstrip(" ") for text in texts]  # No table keeps the spaces around a cell.
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("wb") as target:
        rows = [("a.png", text, 1, 2, 30, 40.5) for text in texts]
        write_rows(target, ["image", "text", "x1", "y1", "x2", "y2"], rows)
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file)]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))]
    assert read_delimited(path).raw_records("")[0].texts == texts


def test_apostrophes_and_signs_in_an_ordinary_table_stay(tmp_path):
    texts = ["'90s car", "'+' key", "'=' sign", "' quoted '", "-5 sign", "=a"]
    path = write_table(tmp_path, HEADER, *(f"a.png,{text},1,2,30,40" for text in texts))
    assert [text for _, _, text, _ in mentions(path)] == texts


def test_each_fault_is_reported_with_its_line(tmp_path):
    write_photo(tmp_path / "a.png")
    rows = {
        "a.png,reversed,100,40,44,44,,val": "corners reversed",
        "a.png,thin,12,20,12,60,,val": "zero width",
        "a.png,gap,12,,52,60,,val": "y1 is missing",
        "a.png,outside,160,20,260,60,,val": "wholly outside the 160x96 photo",
        "a.png,fractions,0.1,0.2,0.3,1.0,,val": "fractions of 1",
        "absent.png,no photo,12,20,52,60,,val": "absent.png does not exist",
        "a.png,?!,12,20,52,60,,val": "'?!' has no words",
        f"a.png,{'cup ' * 200},12,20,52,60,,val": "the limit is 128",
        "a.png,not finite,12,20,inf,60,,val": "not finite",
        "a.png,a unit,12px,20,52,60,,val": "x1 is '12px'",
        "a.png,bare, comma,12,20,52,60,,val": "9 cells",
        "a.png,no split,12,20,52,60,,": "split is missing",
        "a.png,other category,12,20,52,60,dog,val": "'dog' here and a 'cup'",
        ",no name,12,20,52,60,,val": "No photo is named",
    }
    good = ['a.png,"on two\nlines",12,20,52,60,cup,val', "", "a.png,partly,-5,40,170,84,,val"]
    path = write_table(tmp_path, "A title", f"{HEADER},category,split", *good, *rows)
    report, [record] = checked(path, photos=True)
    assert [fault["row"] for fault in report["faults"]] == list(range(7, 7 + len(rows)))
    for fault, cause in zip(report["faults"], rows.values(), strict=True):
        assert cause in fault["message"]
    assert record.boxes.tolist() == [[12, 20, 52, 60], [0, 40, 160, 84]]
    assert record.texts == ("on two\nlines", "partly")
    assert [note["row"] for note in report["notes"]] == [6]


def test_tiny_boxes_and_photos_are_not_faults(tmp_path):
    write_photo(tmp_path / "a.png")
    write_photo(tmp_path / "dot.png", (1, 1))
    path = write_table(tmp_path, HEADER, "a.png,hair,159.5,0,160.01,9", "dot.png,all,0,0,1,1")
    assert [row[3] for row in mentions(path, photos=True)] == [[159.5, 0, 160, 9], [0, 0, 1, 1]]
    assert checked(path, photos=True)[0]["notes"] == []


def test_a_stray_quotation_mark_does_not_swallow_rows_silently(tmp_path):
    path = write_table(tmp_path, HEADER, 'a.png,"big cup,1,2,30,40', 'a.png,nail of 5",5,6,70,80')
    assert "quotation mark" in faults(path)[2]


@pytest.mark.parametrize(
    ("separator", "cell", "neighbour", "value"),
    [
        (";", "1,250", "2,5", 1.25),
        (";", "1.250", "2,5", 1250),
        (";", "1,250", "2.5", 1250),
        (";", "100,250", "2", 100.25),
        (";", "1.250,5", "2", 1250.5),
        (";", "1\xa0250", "2", 1250),
        ("\t", "1,250.5", "2", 1250.5),
        ("\t", "1.250", "2", 1.25),
        (";", "1.250", "2", None),
        ("\t", "1,250", "2", None),
    ],
)
def test_a_doubtful_number_is_settled_by_others_or_refused(
    tmp_path, separator, cell, neighbour, value
):
    lines = [HEADER.split(","), ["a.png", "cup", cell, neighbour, "2000", "50"]]
    path = write_table(tmp_path, *map(separator.join, lines))
    if value is None:
        assert "could mean 1250 or 1.2500" in faults(path)[2]
    else:
        assert mentions(path)[0][3][0] == value


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"\n", "is empty"),
        ("t.jsonl", b"", "is empty"),
        ("t.csv", HEADER.encode(), "holds no annotations"),
        ("t.csv", b"image,caption,x1,y1,x2,y2", "Its columns are: image, caption"),
        ("t.csv", HEADER.encode() + b",x,y,w,h", "Keep one form"),
        ("t.csv", HEADER.encode() + b",Text", "'text' twice"),
        ("t.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("t.jsonl", b'{"image": 1}\n{"image": 2}\n{"image"', "not valid JSON at line 3"),
        ("t.parquet", b"image,text", "as Parquet"),
        ("t.xlsx", b"PK", "Use one of: .csv"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MMRefError, match=f"{name}.*{cause}"):
        checked(tmp_path / name)


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 100)
    with pytest.raises(MMRefError, match="the limit is 100"):
        checked(write_table(tmp_path, CLEAN))


def test_a_table_without_any_expression_is_a_fault(tmp_path):
    assert "No row has" in faults(write_table(tmp_path, HEADER, "a.png,,1,2,30,40"))[None]


quarters = st.integers(8, 8000).map(lambda count: count / 4)
texts = st.text("aé中7 ,;|\t\"'", max_size=12).map(lambda middle: f"a{middle}z")
table_rows = st.tuples(st.sampled_from(["a.png", "b c.png"]), texts, *[quarters] * 4)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(table_rows, min_size=1, max_size=6), st.sampled_from(",;\t|"), st.integers(0, 99))
def test_what_a_csv_writer_writes_comes_back(tmp_path_factory, rows, separator, seed):
    names = ["image", "text", "x", "y", "w", "h"]
    path = tmp_path_factory.mktemp("round_trip") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, random.Random(seed).sample(names, 6), delimiter=separator)
        writer.writeheader()
        writer.writerows(dict(zip(names, row, strict=True)) for row in rows)
    expected = [("", image, text, [x, y, x + w, y + h]) for image, text, x, y, w, h in rows]
    assert sorted(mentions(path)) == sorted(expected)


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(COLUMNS), values, max_size=3))
def test_any_row_gives_a_sound_record_or_a_fault(tmp_path_factory, changes):
    row = {**dict(zip(COLUMNS, ROWS[0], strict=True)), **changes}
    path = write_table(tmp_path_factory.mktemp("any_row"), json.dumps(row), name="table.jsonl")
    report, records = checked(path)
    assert bool(records) != bool(report["faults"])
    for x1, y1, x2, y2 in (box for record in records for box in record.boxes):
        assert 0 <= x1 < x2 < float("inf") and 0 <= y1 < y2 < float("inf")


def test_accents_and_spaces_written_two_ways_are_one_label(tmp_path):
    labels = ["caf\u00e9 cup,\u00e9t\u00e9", "cafe\u0301\u00a0cup,e\u0301te\u0301"]
    rows = [f"a.png,cup,{x},2,30,40,{label}" for x, label in enumerate(labels)]
    (record,) = checked(write_table(tmp_path, f"{HEADER},category,split", *rows))[1]
    assert record.categories == ("caf\u00e9 cup",) * 2


def test_a_labelled_folder_stands_for_its_table(tmp_path):
    (tmp_path / "labels.csv").write_text(CLEAN, encoding="utf-8")
    (source,) = open_sources(tmp_path)
    assert source.annotations.file == tmp_path / "labels.csv"

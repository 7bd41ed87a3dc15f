import json
import subprocess
import sys

import numpy as np
from PIL import Image, ImageColor

from mmref.cli.main import main
from mmref.visualization import contact_sheet, drawing

from .annotation_files import HEADER, coco_name, write_photo, write_refer_set, write_table


def check(capsys, *args):
    status = main(["check", *map(str, args), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_several_sets_are_pooled_and_shared_photos_are_notes(tmp_path, capsys):
    write_refer_set(tmp_path, "refcoco", "unc", {"train": [1, 2], "val": [3]})
    write_refer_set(tmp_path, "refcocog", "umd", {"train": [1], "test": [2]})
    status, report = check(capsys, tmp_path)
    assert (status, report["faults"]) == (0, [])
    assert list(report["splits"]) == ["train", "val", "test"]
    pooled = {"photos": 2, "objects": 3, "expressions": 6, "unmentioned": 3}
    pooled |= {"no_target": 0, "multi_target": 0, "masks": 6}
    assert report["splits"]["train"] == pooled
    assert report["parts"]["refcocog"]["splits"]["train"]["expressions"] == 2
    [note] = report["parts"]["refcoco"]["notes"]
    assert f"held out by refcocog, such as {coco_name(2)}" in note["message"]
    assert "parts" not in check(capsys, tmp_path, "--set", "refcoco")[1]


def test_a_cut_photo_is_a_fault_unless_photos_are_skipped(tmp_path, capsys):
    write_photo(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-100])
    table = write_table(tmp_path, HEADER, "a.jpg,cup,1,2,30,40")
    status, report = check(capsys, table)
    assert status == 1
    assert [(fault["file"], fault["row"]) for fault in report["faults"]] == [(str(table), 2)]
    assert main(["check", str(table)]) == 1
    assert "table.csv, row 2: Cannot read the photo" in capsys.readouterr().out
    status, report = check(capsys, table, "--no-images")
    assert (status, report["splits"]["all"]["expressions"]) == (0, 1)


def test_a_set_with_no_photos_is_one_fault_and_is_still_counted(tmp_path, capsys):
    write_refer_set(tmp_path, "refcoco", "unc", {"val": range(25)}, photos=None)
    status, report = check(capsys, tmp_path)
    [fault] = report["faults"]
    assert "None of the 25 photos" in fault["message"] and "--images" in fault["message"]
    assert (status, report["splits"]["val"]["photos"]) == (1, 25)


def test_the_sheet_draws_a_box_where_it_is(tmp_path, capsys):
    write_photo(tmp_path / "a.png", (176, 132))  # Half the size of a tile.
    table = write_table(tmp_path, HEADER, f"a.png,{'long text ' * 20},10,20,60,90")
    assert check(capsys, table, "--sheet", tmp_path / "sheet.png")[0] == 0
    with Image.open(tmp_path / "sheet.png") as sheet:
        tile = np.asarray(sheet)[drawing.GAP :, drawing.GAP :][:264]
    ys, xs = np.nonzero((tile == ImageColor.getrgb(contact_sheet.COLOURS[0])).all(axis=-1))
    assert (xs.min(), ys.min(), xs.max(), ys.max()) == (20, 40, 120, 180)


def test_checking_imports_no_deep_learning_framework(tmp_path):
    table = write_table(tmp_path, HEADER, "a.jpg,cup,1,2,30,40")
    script = (
        "import sys; from mmref.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules or 'mmengine' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "check", table, "--no-images"], check=True)

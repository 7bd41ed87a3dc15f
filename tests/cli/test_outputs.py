import shutil

import pytest

TEST = "test --model model --data t.csv"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TEST} --out t.csv", "input itself"),
        (f"{TEST} --report link.csv", "input itself"),
        (f"{TEST} --out unscored.png", "input itself"),
        (f"{TEST} --out model/config.json", "input itself"),
        (f"{TEST} --report model/model.safetensors", "input itself"),
        (f"{TEST} --candidates test.json --work-dir .", "input itself"),
        (f"{TEST} --show-dir .", "input itself"),
        (f"{TEST} --cfg-options test_evaluator.out_file=t.csv", "input itself"),
        ("test own.py model --data t.csv --out base.py", "input itself"),
        (f"{TEST} --out new --report ./new", "Two outputs"),
        (f"{TEST} --out new/test.json --work-dir new", "Two outputs"),
        (f"{TEST} --out new --show-dir new", "Two outputs"),
        ("check t.csv --sheet unscored.png", "input itself"),
        ("export model --model model", "other files"),
    ],
)
def test_no_output_replaces_an_input_or_another_output(
    run, trained, scene, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "model", "model")
    shutil.copy(trained / "rccf_tiny_scenes.py", "base.py")
    shutil.copy(scene, "unscored.png")
    shutil.copy(scene.with_stem("val_00000"), "000000_a.jpg")
    rows = ["unscored.png,cup,9,9,50,50,train", "000000_a.jpg,cup,9,9,50,50,val"]
    (tmp_path / "t.csv").write_text("\n".join(["image,text,x1,y1,x2,y2,split", *rows]))
    (tmp_path / "link.csv").symlink_to("t.csv")
    (tmp_path / "own.py").write_text("_base_ = ['base.py']")
    (tmp_path / "test.json").write_text("[]")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    assert message in run(*command.split()).refusal()
    assert contents() == before

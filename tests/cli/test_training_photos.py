import json
import shutil

import pytest
from PIL import Image

from mmref.apis.evaluation import load_records
from mmref.checkpoint.model_folder import read_model
from mmref.datasets.training_photos import TrainingPhotos

HEADER = "image,text,x1,y1,x2,y2"


def write_table(path, rows, header=HEADER):
    path.write_text("\n".join([header, *rows]))
    return path


@pytest.fixture
def mixed(scene, tmp_path):
    """Two training photos under new names, and one held-out photo."""
    for name, source in {"a": "train_00000", "b": "train_00001", "c": "val_00000"}.items():
        shutil.copy(scene.with_stem(source), tmp_path / f"{name}.png")
    rows = [f"{name}.png,the {form},9,9,50,50" for name in "abc" for form in ("circle", "square")]
    return write_table(tmp_path / "mixed.csv", rows)


def counts(outcome):
    figures = json.loads(outcome.out)
    return [figures[x] for x in ("expressions", "training_photos_left_out")]


def test_renamed_training_photos_are_left_out_and_counted(run, trained, exported, mixed):
    for model in (trained, trained / "epoch_60.pth", exported):
        assert counts(run("test", "--model", model, "--data", mixed, "--json")) == [2, 2]
    testing = ["test", "--model", trained, "--data", mixed]
    assert "2 photos with 4 expressions" in run(*testing, "--split", "all").out
    assert counts(run(*testing, "--keep-training-photos", "--json")) == [6, 0]


def test_data_of_training_photos_alone_is_refused(run, trained, scene, tmp_path):
    table = write_table(tmp_path / "t.csv", [f"{scene},circle,9,9,50,50"])
    assert "trained on every photo" in run("test", "--model", trained, "--data", table).refusal()


def test_a_model_without_digests_is_judged_by_its_data(run, trained, mixed, tmp_path):
    folder = shutil.copytree(trained / "model", tmp_path / "old")
    description = json.loads((folder / "config.json").read_text())
    del description["training_photos"]
    (folder / "config.json").write_text(json.dumps(description))
    testing = ["test", "--model", folder, "--data", mixed, "--json"]
    assert counts(run(*testing)) == [2, 2]
    description["data"]["path"] = "gone.csv"
    (folder / "config.json").write_text(json.dumps(description))
    assert json.loads(run(*testing).out)["training_photos_unknown"]


def test_fine_tuning_inherits_the_photos_and_resumes_only_on_its_boxes(
    run, trained, scene, mixed, tmp_path
):
    splits = {"c.png": "train", "a.png": "val", scene.with_stem("val_00001"): "val"}
    rows = [f"{name},the circle,9,9,50,50,{split}" for name, split in splits.items()]
    table = write_table(tmp_path / "t.csv", rows, f"{HEADER},split")
    training = ["train", "rccf_tiny_scenes", "--data", table, "--work-dir", tmp_path / "run"]
    assert run(*training, "--init", trained, "--epochs", 1).status == 0
    logged = next(tmp_path.glob("run/*/vis_data/scalars.json")).read_text().splitlines()
    assert json.loads(logged[-1])["expressions"] == 1
    assert "every photo" in run("test", "--model", tmp_path / "run", "--data", mixed).refusal()
    table.write_text(table.read_text().replace("9,9,50,50,train", "9,9,50,51,train"))
    assert "same texts and boxes" in run(*training, "--epochs", 2, "--resume").refusal()


@pytest.mark.parametrize("model", ["ready-made", "realtime"])
def test_the_bundled_models_know_their_coco_photos_at_any_size(model, tmp_path):
    names = ["COCO_train2014_000000000009.jpg", "train2017/000000000025.jpg"]
    names += ["COCO_train2014_000000000010.jpg", "000000000009.jpg"]
    (tmp_path / "train2017").mkdir()
    for name in names:
        Image.new("RGB", (60, 60)).save(tmp_path / name)
    table = write_table(tmp_path / "t.csv", [f"{name},cup,9,9,50,50" for name in names])
    records = load_records({"type": "ExpressionDataset", "path": table, "split": None})
    assert TrainingPhotos.of(read_model(model).description).choose(records, None)[0] == [2, 3]

"""The detector's run and then the head's, through the commands."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import mmref
from mmref.checkpoint.checkpoints import read_checkpoint
from mmref.checkpoint.model_folder import read_model
from mmref.cli.main import main
from mmref.config.loading import choose_data, load_config, override, set_epochs
from mmref.datasets.dataset import ExpressionDataset
from mmref.engine import training

from ..datasets.annotation_files import write_refer_set
from .small_inputs import noise, small_config

SMALL = {"model.frame.size": 64, "train_dataloader.batch_size": 2, "model.head.dropout": 0.1}
TABLE = """image,text,x1,y1,x2,y2,category,split
0.png,red cup,2,2,22,22,cup,train
0.png,blue plate,30,30,55,55,plate,train
1.png,left cup,2,30,20,50,cup,train
1.png,,40,5,60,25,cup,train
2.png,the plate,10,10,40,40,plate,train
3.png,red cup,5,5,25,25,cup,val
4.png,blue plate,30,30,55,55,plate,val
"""


def train(table, work_dir, *options):
    settings = [f"{key}={value}" for key, value in SMALL.items()]
    places = ["--data", str(table), "--work-dir", str(work_dir), "--epochs", "2"]
    return main(["train", "mutatt_tiny_scenes", *places, "--cfg-options", *settings, *options])


def measure(capsys, run, *options):
    capsys.readouterr()
    assert main(["test", "--model", str(run.folder), "--json", *map(str, options)]) == 0
    return json.loads(capsys.readouterr().out)


def same_weights(first, second, prefix=""):
    first, second = read_model(first).weights, read_model(second).weights
    return all(torch.equal(x, second[key]) for key, x in first.items() if key.startswith(prefix))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("mutatt")
    for number in range(5):
        Image.fromarray(noise(number)).save(root / f"{number}.png")
    (root / "table.csv").write_text(TABLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMREF_CACHE", str(root / "cache"))
        assert train(root / "table.csv", root / "run") == 0
    return SimpleNamespace(table=root / "table.csv", folder=root / "run")


def test_one_command_trains_the_detector_and_then_the_head(run, capsys):
    detector = run.folder / "detector"
    assert [file.name for file in detector.glob("*.pth")] == ["epoch_1.pth"]
    assert same_weights(detector, run.folder, "detector")
    assert not same_weights(detector, run.folder, "head")
    assert read_model(run.folder).description["model"]["classes"] == ["cup", "plate"]
    assert mmref.load(run.folder).ground(noise(), "red cup")[0].box
    assert measure(capsys, run, "--candidates", "gt")["accuracy"] == 1
    assert "saw_test_photos" not in measure(capsys, run)


@pytest.mark.parametrize("lost", [["model", "epoch_2.pth"], ["model", "epoch_*", "detector/model"]])
def test_resuming_gives_the_same_weights_with_an_empty_cache(run, tmp_path, lost):
    copied = shutil.copytree(run.folder, tmp_path / "run")
    for path in (path for pattern in lost for path in copied.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert train(run.table, copied, "--resume") == 0
    assert same_weights(copied, run.folder)


def test_a_named_checkpoint_of_the_detector_resumes_its_own_part(run, tmp_path):
    assert train(run.table, tmp_path, "--resume", str(run.folder / "detector/epoch_1.pth")) == 0
    assert same_weights(tmp_path, run.folder)


def test_a_finished_run_is_never_overwritten(run, capsys):
    assert train(run.table, run.folder) == 1
    assert "already holds a run" in capsys.readouterr().err


def test_fine_tuning_learns_new_categories_and_words(run, tmp_path):
    table = run.table.with_name("more.csv")
    table.write_text(TABLE + "2.png,green fork,45,5,60,40,fork,train\n")
    assert train(table, tmp_path / "run", "--init", str(run.folder)) == 0
    tuned = read_model(tmp_path / "run").description["model"]
    assert tuned["classes"] == ["cup", "fork", "plate"]
    assert tuned["text_encoder"]["vocabulary"][-2:] == ["fork", "green"]


def test_the_runner_that_mmdetection_builds_trains_both_parts(run, tmp_path):
    from mmdet.registry import RUNNERS

    config = load_config("mutatt_tiny_scenes")
    override(config, {**SMALL, "work_dir": str(tmp_path / "run")})
    choose_data(config, [str(run.table)])
    set_epochs(config, 2)
    RUNNERS.build(config).train()
    assert same_weights(tmp_path / "run", run.folder)


def test_a_photo_with_no_detection_is_a_miss(run, tmp_path, capsys):
    found = [{"image_id": "3.png", "bbox": [5, 5, 20, 20], "category_id": 1, "score": 0.2}]
    (tmp_path / "boxes.json").write_text(json.dumps(found))
    figures = measure(capsys, run, "--candidates", tmp_path / "boxes.json")
    assert figures["expressions"] == len(ExpressionDataset(run.table, "val")) == 2
    assert figures["precision@0.5"] == figures["precision@0.9"] == 0.5


def test_a_detector_that_saw_the_test_photos_marks_its_results(run, capsys):
    assert load_config("mutatt_r50_refcoco").model.saw_test_photos
    assert measure(capsys, run, "--cfg-options", "model.saw_test_photos=True")["saw_test_photos"]


def test_a_missing_detector_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "mutatt_r101_refcoco"]) == 1
    assert "faster_rcnn_r101_c4_coco, which does not exist" in capsys.readouterr().err


def test_the_coco_detector_trains_without_held_out_photos_and_mutatt_starts_from_it(run, tmp_path):
    for number, name in enumerate(("refcoco", "refcoco+", "refcocog"), 2):
        write_refer_set(tmp_path, name, "umd" if name == "refcocog" else "unc", {"val": [number]})
    box = {"bbox": [5, 5, 30, 30], "area": 900, "category_id": 1}
    coco = {
        "images": [{"id": i, "file_name": f"{i}.png", "width": 64, "height": 64} for i in range(5)],
        "annotations": [{"id": i, "image_id": i, **box} for i in range(5)],
        "categories": [{"id": 1, "name": "person"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    config = load_config("faster_rcnn_r101_c4_coco")
    config.work_dir, config.model = str(tmp_path / "coco"), small_config().detector
    config.train_dataloader.update(batch_size=1, num_workers=0)
    photos = config.train_dataloader.dataset
    photos.update(refer_root=str(tmp_path), data_root=str(tmp_path), ann_file="coco.json")
    photos.data_prefix.img, photos.pipeline[2].scale = str(run.table.parent), (64, 64)
    set_epochs(config, 1)
    detector = read_model(training.train(config)).weights
    assert read_checkpoint(tmp_path / "coco/epoch_1.pth")["meta"]["iter"] == 2

    options = ["detector_training=None", "--init", str(tmp_path / "coco")]
    assert train(run.table, tmp_path / "run", *options) == 0
    weights = read_model(tmp_path / "run").weights
    assert weights["detector_is_trained"]
    assert all(torch.equal(x, weights[f"detector.{key}"]) for key, x in detector.items())

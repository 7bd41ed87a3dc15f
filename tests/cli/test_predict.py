import errno
import json
import os
import shutil
import sys
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image

from mmref import MMRefError
from mmref.cli.arguments import split_arguments
from tests.apis.test_media import write_video

TEXT = "the leftmost shape"


@pytest.fixture(autouse=True)
def photos(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("0.png", "1.png", "cup/a.png", "day2/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(scene, name)


@pytest.fixture
def predict(run, model, monkeypatch):
    monkeypatch.setattr("mmref.apis.loading.load", lambda *_, **__: model)
    return lambda *arguments: run("predict", *arguments, "--json")


def lines(outcome):
    return list(map(json.loads, outcome.out.splitlines()))


@pytest.mark.parametrize(
    ("paths", "texts"),
    [
        (["0.png", "1.png"], ["the cup", "a plate"]),
        (["0.png"], ["cup", "plate"]),
        (["0.png", "./cup", "cup/", "cup/a.png"], ["cup"]),
        (["cup", "day2"], ["day2"]),
        (["0.png", "cup", "1.png"], ["cup"]),
        (
            ["0.png"],
            ["black/white", "man w/ hat", "no.5", "the van of acme.com", "cup.", "a " * 300],
        ),
    ],
)
def test_photos_are_told_from_texts(paths, texts):
    assert split_arguments(paths + texts) == (list(map(Path, paths)), texts)


@pytest.mark.parametrize(
    "name", ["1.jgp", "gone.jpg", "my cat.JPG", "my cat.jgp", "cup/b", "dogs/"]
)
def test_a_wrong_path_is_not_taken_for_a_text(name):
    for texts in ([name, "cup"], ["day2/a.png", name]):
        with pytest.raises(MMRefError, match=f"{name} does not exist"):
            split_arguments(["0.png", *texts])


def test_several_photos_folders_and_videos_are_all_answered_and_drawn_apart(predict, model):
    write_video("clip.avi", "MJPG", 2)
    outcome = predict("0.png", "cup/", "day2/a.png", "clip.avi", TEXT, "--out", "out")
    expected = [model.ground("0.png", TEXT)[0].to_json()]
    names = ["0.png", "cup/a.png", "day2/a.png"]
    assert outcome.status == 0
    assert lines(outcome)[:3] == [{"image": name, "answers": expected} for name in names]
    assert [(x["video"], x["frame"]) for x in lines(outcome)[3:]] == [
        ("clip.avi", n) for n in (0, 1)
    ]
    drawn = {Path(f"out/{name}.jpg") for name in [*names, "clip.avi/000000", "clip.avi/000001"]}
    assert set(Path("out").rglob("*.jpg")) == drawn
    assert "no text" in predict("0.png", "1.png").refusal()


def test_nothing_in_a_folder_is_passed_over_in_silence(predict, scene):
    image = Image.open(scene)
    for name in ("b.jfif", "c.jpe", "d", "e.jpg_large", ".hidden.jpg"):
        image.save(f"cup/{name}", "JPEG")
    for name in ("f.HEIC", "g.heif"):
        pillow_heif.from_pillow(image).save(f"cup/{name}")
    image.save("cup/h.NEF", "TIFF")
    Path("cup/i.jxl").write_bytes(b"\xff\x0a")
    Path("cup/README").write_text("BMX photos")
    Path("cup/linked").symlink_to("../day2")
    Path("cup/loop").symlink_to(".")
    outcome = predict("cup", TEXT)
    answered = [x["image"].removeprefix("cup/") for x in lines(outcome) if x["answers"]]
    assert " ".join(answered) == "a.png b.jfif c.jpe d e.jpg_large f.HEIC g.heif linked/a.png"
    assert [x["image"] for x in lines(outcome) if "error" in x] == ["cup/h.NEF", "cup/i.jxl"]
    assert "cup/.hidden.jpg, cup/README" in outcome.err
    assert outcome.status == 1


def test_a_video_that_is_cut_short_fails_after_its_frames(predict):
    path = write_video(Path("clip.avi"), "MJPG", 8)
    os.truncate(path, path.stat().st_size * 2 // 3)
    outcome = predict(path, TEXT)
    *answered, last = lines(outcome)
    assert len(answered) >= 4 and all(x["answers"] for x in answered)
    assert f"cut short after {len(answered)} frames" in last["error"]
    assert outcome.status == 1


def test_an_unknown_text_fails_alone(predict):
    outcome = predict("0.png", "zebra", TEXT, "--out", "a.png")
    ((unknown, known),) = lines(outcome)
    nothing = {"box": None, "score": 0, "objects": []}
    assert unknown == {"text": "zebra", **nothing, "unknown_words": ["zebra"]}
    assert known["box"]
    assert outcome.status == 1 and "none of the words in 'zebra'" in outcome.err


def test_no_picture_replaces_an_input(predict, trained, scene):
    Path("cup/out").mkdir()
    own = Path(shutil.copy(scene, "cup/out/a.png.jpg"))
    os.link("0.png", "same.png")
    Path("weights.png").symlink_to(trained / "model/model.safetensors")
    for source, out in [
        ("0.png", "same.png"),
        ("0.png", "weights.png"),
        ("cup", "cup"),
        ("cup", "cup/a.png"),
        ("cup", "cup/out"),
    ]:
        message = predict(source, TEXT, "--model", trained, "--out", out).refusal()
        assert "the input itself" in message or "names a file" in message
    assert own.read_bytes() == scene.read_bytes()

    own.rename("cup/out/mine.png")
    for _ in range(2):  # The user's photo is answered, and the first run's pictures are not.
        outcome = predict("cup", TEXT, "--out", "cup/out")
        assert [x["image"] for x in lines(outcome)] == ["cup/a.png", "cup/out/mine.png"]


@pytest.mark.parametrize("out", ["out.mp4", "labels.json", "labels.CSV", "sheet.png"])
def test_a_files_name_is_refused_for_a_folder_of_pictures_before_the_model_loads(run, out):
    write_video("clip.avi", "MJPG", 2)
    for sources in (["cup"], ["clip.avi"] * (1 + (out == "out.mp4")), ["0.png", "1.png"]):
        outcome = run("predict", *sources, TEXT, "--out", out, "--model", "absent")
        assert "takes a folder" in outcome.refusal()
    assert not Path(out).exists()


@pytest.mark.parametrize("out", ["run.v2", "over0.5", "odd.name/"])
def test_a_folder_of_pictures_may_have_a_dot_in_its_name(predict, out):
    assert predict("cup", TEXT, "--out", out).status == 0
    assert Path(out, "a.png.jpg").is_file()


def test_piped_results_leave_a_bar_on_the_terminal(predict, monkeypatch):
    write_video("clip.avi", "MJPG", 3)
    assert not predict("0.png", "1.png", TEXT).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    outcome = predict("0.png", "clip.avi", TEXT)
    assert len(lines(outcome)) == 4
    assert "4/4" in outcome.err


def test_a_full_disk_gives_one_message(run, monkeypatch):
    def fill(args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("mmref.cli.train.run", fill)
    assert run("train", "rccf_tiny_scenes").refusal().startswith("No space left on device. Free")


def test_the_benchmark_runs_without_the_resource_module(run, trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.delitem(sys.modules, "mmref.apis.benchmark", raising=False)
    outcome = run("benchmark", "--model", trained, "--runs", 1)
    assert "photos a second" in outcome.out and "Peak memory" not in outcome.out

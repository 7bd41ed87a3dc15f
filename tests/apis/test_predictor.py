import itertools
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import mmref
from mmref import MMRefError
from mmref.apis.predictor import MAX_EXPRESSIONS
from mmref.checkpoint.description import locate
from mmref.deploy.backend import Regions
from mmref.deploy.cuda import Replayed
from mmref.structures.geometry import box_iou

TEXTS = ["the leftmost shape", "the shape at the top", "the second shape from the right"]


def boxes(answers):
    return np.array([answer.box for answer in answers])


def test_every_form_of_a_photo_gives_the_same_answers(model, scene, tmp_path):
    image, exif = Image.open(scene), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    forms = [str(scene), scene.read_bytes(), image, np.array(image), model.encode(scene)]
    forms += [shutil.copy(scene, tmp_path / "café 写真.png"), tmp_path / "turned.png"]
    for form in forms:
        assert model.ground(form, TEXTS) == model.ground(scene, TEXTS)


def test_boxes_are_in_the_photos_own_pixels(model, scene):
    large = Image.open(scene).resize((1280, 1280), Image.Resampling.NEAREST)
    expected = 10 * boxes(model.ground(scene, TEXTS))
    assert boxes(model.ground(large, TEXTS)) == pytest.approx(expected, abs=10)


@pytest.mark.parametrize("size", [(1, 1), (4000, 20), (20, 4000), (8000, 6000)])
def test_extreme_photos_get_a_box_inside_them(model, size):
    ((x1, y1, x2, y2),) = boxes(model.ground(Image.new("RGB", size, "red"), "the red shape"))
    assert 0 <= x1 < x2 <= size[0]
    assert 0 <= y1 < y2 <= size[1]


def test_case_and_punctuation_change_nothing(model, scene):
    (loud,), (plain,) = (model.ground(scene, x) for x in ("The LEFTMOST shape.", TEXTS[0]))
    assert (loud.text, loud.box, loud.score) == ("The LEFTMOST shape.", plain.box, plain.score)


def test_unknown_words_are_listed_and_a_text_of_nothing_else_is_refused(model, scene):
    assert model.ground(scene, "the crimson круг")[0].unknown_words == ("crimson", "круг")
    with pytest.raises(MMRefError, match="none of the words in 'красный круг'"):
        model.ground(scene, "красный круг")


def test_a_text_with_no_known_word_does_not_cost_the_others_their_answers(model, scene):
    known, unknown = model.ground(scene, [TEXTS[0], "красный круг"], top_k=2)
    assert known.box == pytest.approx(model.ground(scene, TEXTS[0])[0].box, abs=1e-2)
    assert (unknown.box, unknown.score, unknown.others) == (None, 0, ())
    assert unknown.unknown_words == ("красный", "круг")
    assert model.explain(scene, [TEXTS[0], "круг"])[1].heat is None
    assert model.ground(scene, model.encode_texts("круг", allow_unknown=True))[0].box
    with pytest.raises(MMRefError, match="none of the words"):
        model.ground(scene, ["круг", "zebra"])


def test_a_batch_takes_one_photo_a_stack_and_encoded_photos(model, scene):
    image, encoded = Image.open(scene), model.encode(scene)
    array, expected = np.array(image), boxes(model.ground(scene, TEXTS))
    singles = [scene, str(scene), scene.read_bytes(), image, array, encoded]
    for photos, count in [*((x, 1) for x in singles), (singles, 6), (np.stack([array] * 2), 2)]:
        found = np.array(list(map(boxes, model.ground_batch(photos, TEXTS))))
        assert found == pytest.approx(np.stack([expected] * count), abs=1e-2)
        assert len(model.encode_batch(photos)) == count


def test_a_failure_in_a_batch_comes_after_the_answers_before_it(model, scene):
    def camera():
        yield from [scene] * 3
        raise OSError("unplugged")

    for photos, cause in ([scene] * 3 + ["gone.jpg"], "position 3.*gone.jpg"), (camera(), "unpl"):
        answers = model.ground_batch(photos, TEXTS)
        assert len(list(itertools.islice(answers, 3))) == 3
        with pytest.raises((MMRefError, OSError), match=cause):
            next(answers)


def test_a_model_and_an_export_answer_in_a_spawned_process(trained, exported, scene, monkeypatch):
    monkeypatch.chdir(exported.parent)
    models = [mmref.load(trained, device="cpu"), mmref.load(exported.name, exact=True)]
    monkeypatch.chdir(trained)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for model in models:
            found = boxes(pool.submit(model.ground, scene, TEXTS).result())
            assert found == pytest.approx(boxes(model.ground(scene, TEXTS)), abs=0.5)


def test_a_pickled_model_is_never_swapped_for_another(trained, scene, tmp_path):
    model = mmref.load(shutil.copytree(trained / "model", tmp_path / "model"), device="cpu")
    pickled = pickle.dumps(model)
    with (tmp_path / "model/config.json").open("a") as file:
        file.write("\n")
    with pytest.raises(MMRefError, match="changed"):
        pickle.loads(pickled)
    with pytest.raises(MMRefError, match="stays in its process"):
        pickle.dumps(model.encode(scene))


def test_a_model_named_like_a_bundled_one_is_not_passed_over(
    trained, exported, tmp_path, monkeypatch
):
    bundled = locate("realtime")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "realtime").mkdir()
    assert locate("realtime") == bundled
    shutil.copytree(trained / "model", "realtime/model")
    shutil.copytree(exported, "ready-made")
    for name in ("realtime", "ready-made"):
        with pytest.raises(MMRefError, match=f"Write ./{name} for yours, or .*weights.{name} for"):
            mmref.load(name)
        assert mmref.load(f"./{name}", exact=True).backend.frame.size == 128
    assert locate(None) == bundled.with_name("ready-made")


def test_a_blank_photo_scores_low(model, scene):
    blank = Image.new("RGB", (128, 128), (40, 40, 40))
    assert model.ground(blank, TEXTS[0])[0].score < 0.3 < model.ground(scene, TEXTS[0])[0].score
    assert model.ground(blank, TEXTS[0], min_score=0.3)[0].box is None


def test_runners_up_are_other_objects_in_order(model, scene):
    (best,), (answer,) = model.ground(scene, TEXTS[0]), model.ground(scene, TEXTS[0], top_k=4)
    assert answer.box == pytest.approx(best.box, abs=1e-3)
    found = [(answer.box, answer.score), *answer.others]
    assert len(found) == 4
    for (box, score), (later_box, later_score) in itertools.combinations(found, 2):
        assert score >= later_score
        assert box_iou(box, later_box) < 0.5


def test_batches_and_many_texts_give_the_answers_of_single_calls(model, scenes):
    photos = sorted(scenes.parent.glob("photos/train*"))[:11]
    texts = model.encode_texts(TEXTS * 50)
    for photo, answers in zip(photos, model.ground_batch(iter(photos), texts), strict=True):
        alone = [model.ground(photo, text)[0] for text in TEXTS]
        assert boxes(answers) == pytest.approx(boxes(alone * 50), abs=1e-2)
    assert model.ground(photos[0], []) == []


def test_the_heat_map_peaks_inside_the_answer(model, scene):
    wide = Image.open(scene).crop((0, 0, 128, 96)).resize((256, 192))
    (answer,), (why,) = model.ground(wide, TEXTS[0]), model.explain(wide, TEXTS[0])
    assert why.heat_box == (0, -32, 256, 224)
    y, x = np.unravel_index(why.heat.argmax(), why.heat.shape)
    assert answer.box[0] < 16 * x + 8 < answer.box[2]
    assert answer.box[1] < 16 * y + 8 - 32 < answer.box[3]


def test_misuse_is_named(model, trained, scene):
    with pytest.raises(MMRefError, match="another model"):
        mmref.load(trained).ground(model.encode(scene), TEXTS)
    with pytest.raises(MMRefError, match="one stage"):
        model.encode(scene, Regions(np.zeros((1, 4)), ["cup"]))
    with pytest.raises(MMRefError, match="limit"):
        model.ground(scene, TEXTS[:1] * (MAX_EXPRESSIONS + 1))
    for name, value in [("top_k", 2.0), ("top_k", "2"), ("top_k", None), ("min_score", "0.5")]:
        for call in (model.ground, model.ground_batch):
            with pytest.raises(MMRefError, match=name):
                call(scene, TEXTS, **{name: value})
    with pytest.raises(MMRefError, match="threads"):
        mmref.load(trained, threads=2.0)
    with pytest.raises(MMRefError, match="not available"):
        mmref.load(trained, device="cuda:99")


def test_the_bf16_path_gives_the_same_objects(model, trained, scene, monkeypatch):
    monkeypatch.setattr("mmref.deploy.acceleration.has_fast_bfloat16", lambda device: True)
    fast = mmref.load(trained, device="cpu")
    assert fast.backend.model.backbone.stem[0].weight.dtype == torch.bfloat16
    assert boxes(fast.ground(scene, TEXTS)) == pytest.approx(
        boxes(model.ground(scene, TEXTS)), abs=1
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("exact", [False, True])
def test_a_gpu_gives_the_same_objects_before_and_after_its_graph_is_recorded(
    model, trained, scenes, exact
):
    fast = mmref.load(trained, device="cuda", exact=exact)
    photos = sorted(scenes.parent.glob("photos/train*"))[:4]
    for photo, encoded in zip(photos, list(map(fast.encode, photos)), strict=True):
        expected = boxes(model.ground(photo, TEXTS))
        assert boxes(fast.ground(encoded, TEXTS)) == pytest.approx(expected, abs=1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("waits", [False, True])
def test_a_step_is_replayed_for_each_shape_unless_it_waits_for_the_gpu(waits):
    calls = []

    def step(inputs, power):
        calls.append(power)
        return {"y": (inputs["x"] + (inputs["x"][0].item() if waits else inputs["x"][0])) ** power}

    replayed = Replayed(step, torch.device("cuda:0"))
    cases = [(torch.arange(3.0 + n % 2) + n, 1 + n % 3) for n in range(36)]
    results = [replayed({"x": x.cuda()}, power)["y"] for x, power in cases]
    for (x, power), result in zip(cases, results, strict=True):
        torch.testing.assert_close(result.cpu(), (x + x[0]) ** power)
    assert len(calls) == (36 + 6 if waits else 3 * 6)

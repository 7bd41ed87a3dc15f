import gc
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from PIL import Image

import mmref
from mmref.checkpoint.allow_list import allowed_config
from mmref.config.loading import drop_pretrained, load_config
from mmref.models.base import IMAGENET_MEAN, IMAGENET_STD
from mmref.models.masks import Masker
from tests.small_sam import SIZE, save_small_sam
from tests.stored import parts  # noqa: F401  # The stored MutAtt names one.

STORED = Path(__file__).parents[1] / "stored/v1"
TEXTS = ["the red one", "left"]
BOXES = np.array([[10, 20, 200, 150], [0, 0, 300, 170], [150, 5, 290, 100]])
NOISE = np.random.default_rng(0).integers(0, 256, (170, 300, 3), np.uint8)


@MODELS.register_module(force=True)
class BrightMasker(Masker):
    """Whatever is bright is the object."""

    size = 64
    encoded = 0

    def encode_photo(self, canvas):
        self.encoded += 1
        return {"brightness": canvas.float().mean(2) - 127.5}

    def segment(self, photo, boxes):
        return photo["brightness"].expand(len(boxes), -1, -1), boxes[:, 0] / self.size


def load(name="rccf/model", masker=None, exact=True):
    return mmref.load(
        STORED / name, device="cpu", exact=exact, masker=masker or {"type": "BrightMasker"}
    )


@pytest.fixture(scope="module")
def sam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sam")
    return {"pretrained": str(folder), "size": SIZE}, save_small_sam(folder)


def agreement(first, second):
    return min((x.mask == y.mask).mean() for x, y in zip(first, second, strict=True))


@pytest.mark.parametrize(("exact", "least"), [(True, 0.9999), (False, 0.97)])
def test_masks_are_those_of_transformers_own_sam_within_each_box(sam, exact, least):
    canvas = np.array(Image.fromarray(NOISE).resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    pixels = torch.tensor((canvas - IMAGENET_MEAN) / IMAGENET_STD).float().permute(2, 0, 1)
    prompts = torch.tensor(BOXES * SIZE / (300, 170, 300, 170)).float()
    with torch.no_grad():
        plain = sam[1](pixels[None], input_boxes=prompts[None], multimask_output=False)
    wholes = F.interpolate(plain.pred_masks[0], (170, 300), mode="bilinear")[:, 0].numpy() > 0
    assert 0.1 < wholes.mean() < 0.9
    ours = load(masker=sam[0], exact=exact).segment(NOISE, BOXES)
    for found, whole, box in zip(ours, wholes, BOXES, strict=True):
        inside = np.zeros_like(whole)
        inside[box[1] : box[3], box[0] : box[2]] = True
        assert found.box == tuple(box) and (found.mask == whole & inside).mean() > least


@pytest.mark.parametrize("name", ["rccf/model", "rccf/export", "mutatt/model", "rerank/model"])
def test_any_stored_model_gives_the_same_objects_with_masks(name):
    model, photo = load(name), STORED.parent / "data/0.png"
    (batched,) = model.ground_batch([photo], TEXTS, masks=True)
    assert batched == model.ground(photo, TEXTS, masks=True)
    assert any(answer.objects for answer in batched)
    for plain, masked in zip(model.ground(photo, TEXTS), batched, strict=True):
        for bare, found in zip(plain.objects, masked.objects, strict=True):
            assert (bare.box, bare.score, bare.mask) == (found.box, found.score, None)
            assert np.array_equal(found.mask, model.segment(photo, found.box)[0].mask)


@pytest.mark.parametrize("is_prepared", [True, False])
def test_a_large_photo_is_let_go_and_still_gives_masks_in_its_own_pixels(is_prepared):
    model, photo = load(), Image.new("RGB", (2560, 1280))
    photo.paste("white", (400, 200, 1200, 1000))
    truth, alive = np.asarray(photo)[..., 0] > 0, weakref.ref(photo)
    encoded = model.encode(photo, masks=is_prepared)
    del photo
    gc.collect()
    assert alive() is None and encoded.mask_source.nbytes < 2e6
    (found,) = model.segment(encoded, [[300, 100, 1500, 1100]])
    assert (found.mask & truth).sum() / (found.mask | truth).sum() > 0.995


def test_the_encoder_runs_once_a_photo_and_only_if_something_is_found():
    model = load()
    photo = model.encode(NOISE, masks=True)
    assert not model.ground(photo, TEXTS, min_score=2, masks=True)[0].objects
    assert model.segment(photo, []) == [] and model.masker.masker.encoded == 0
    with ThreadPoolExecutor(4) as pool:
        first, *rest = pool.map(lambda _: model.ground(photo, TEXTS, masks=True), range(8))
    assert all(answers == first for answers in rest) and model.masker.masker.encoded == 1


def test_boxes_keep_their_order_whatever_their_number_and_place():
    boxes = [[x, 0, x + 20, 50] for x in (*range(200, 0, -10), 50)]
    found = load().segment(NOISE, boxes)
    assert [list(x.box) for x in found] == boxes
    assert [x.score for x in found] == pytest.approx([box[0] / 300 for box in boxes])
    odd = [[-50, -50, 10, 10], [5.5, 5.5, 5.5, 5.5], [900, 900, 999, 999]]
    assert [x.mask.sum() for x in load().segment(NOISE * 0, odd)] == [100, 1, 1]


@pytest.mark.parametrize(
    "boxes", [None, "box", [1, 2, 3], [[0] * 8], [[9, 9, 1, 1]], [[0, 0, np.inf, 1]], [[1], []]]
)
def test_bad_boxes_are_refused(boxes):
    with pytest.raises(mmref.MMRefError, match="x1, y1, x2, y2"):
        load().segment(NOISE, boxes)


def test_a_bad_mask_model_is_refused_only_once_masks_are_asked_for(sam, tmp_path):
    other = shutil.copytree(sam[0]["pretrained"], tmp_path / "other")
    (other / "config.json").write_text('{"model_type": "bert"}')
    for masker, fault in (
        (other, "not a whole SAM 2"),
        ({"type": "ResNet", "depth": 18}, "not a registered mask model"),
        ({**sam[0], "size": 100}, "multiple of 32"),
        ({"sise": 64}, "sise"),
    ):
        model = load(masker=masker)
        assert model.ground(NOISE, TEXTS)
        with pytest.raises(mmref.MMRefError, match=f"^(?!At position).*{fault}"):
            next(model.ground_batch([NOISE], TEXTS, masks=True))


def test_a_pickled_model_keeps_its_mask_model():
    assert isinstance(pickle.loads(pickle.dumps(load())).masker.masker, BrightMasker)


def test_a_stored_model_may_name_only_a_published_mask_model(sam):
    published = {"masker": {"type": "Sam2Masker", "pretrained": "facebook/sam2.1-hiera-large"}}
    assert allowed_config(published) == published
    for source in ("stranger/sam2.1-hiera-tiny", sam[0]["pretrained"]):
        with pytest.raises(mmref.MMRefError, match="MMREF_TRUST"):
            allowed_config({"masker": {"pretrained": source}})


def test_a_configs_mask_model_is_stored_and_under_the_allow_list(run, scenes, tmp_path):
    options = ["--epochs", 1, "--cfg-options", "model.masker.type=BrightMasker"]
    run("train", "rccf_tiny_scenes", "--data", scenes, "--work-dir", tmp_path, *options)
    assert isinstance(mmref.load(tmp_path).masker.masker, BrightMasker)
    file = tmp_path / "model/config.json"
    file.write_text(file.read_text().replace('"type": "BrightMasker"', '"pretrained": "a/b"'))
    with pytest.raises(mmref.MMRefError, match="MMREF_TRUST"):
        mmref.load(tmp_path)


def test_training_from_scratch_keeps_the_mask_model():
    config = load_config("rccf_dla34_refcoco")
    config.model.masker = {"pretrained": "facebook/sam2.1-hiera-small"}
    drop_pretrained(config)
    assert config.model.masker.pretrained


def test_an_export_without_a_mask_model_says_so():
    with pytest.raises(mmref.MMRefError, match="again with --masks"):
        mmref.load(STORED / "rccf/export").ground(NOISE, TEXTS, masks=True)


def test_an_export_gives_torchs_masks_without_torch(sam, run, tmp_path, monkeypatch):
    monkeypatch.setattr("mmref.apis.loading.SavedModel.masker_config", lambda *_: sam[0])
    folder = tmp_path / "export"
    assert run("export", folder, "--model", STORED / "rccf/model", "--masks").status == 0
    exported, model = mmref.load(folder, exact=True), load(masker=sam[0])
    for boxes in (BOXES[:1], BOXES):
        assert agreement(*(x.segment(NOISE, boxes) for x in (exported, model))) > 0.999
    program = (
        "import sys, mmref, numpy; "
        "sys.modules.update(dict.fromkeys(['torch', 'pycocotools', 'cv2', 'transformers'])); "
        "photo = numpy.zeros((9, 9, 3), 'uint8'); "
        "mmref.load(sys.argv[1], exact=True).segment(photo, [0, 0, 5, 5])[0].to_json()['mask']"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)

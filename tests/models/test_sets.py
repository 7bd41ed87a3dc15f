"""RCCF and the re-ranking head on texts that mean no object, one or several."""

import json
import math

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

import mmref
from mmref.checkpoint.model_folder import read_model
from mmref.datasets.scenes.generator import write_scenes
from mmref.models import CorrelationHead
from mmref.models.rerank.losses import compare_with_targets, ranking_loss
from mmref.models.sets import set_calibration_loss
from tests.stored.samples import NEWEST, PHOTO, ROOT, TEXTS

LEFT, RIGHT = [0.0, 0, 10, 10], [20.0, 20, 30, 30]


def sample(objects, targets):
    packed = DetDataSample(gt_instances=InstanceData(bboxes=torch.tensor(objects).view(-1, 4)))
    packed.expressions = InstanceData(targets=torch.tensor(targets, dtype=torch.bool))
    return packed


def test_targets_share_the_choice_alike_however_many_boxes_each_has():
    boxes = torch.tensor([LEFT, LEFT, RIGHT, [0, 0, 10, 4]]).expand(4, -1, -1)
    truth = compare_with_targets(boxes, sample([LEFT, RIGHT], [[1, 1], [0, 1], [0, 0]]))
    assert truth["wanted"].tolist() == [[0.25, 0.25, 0.5, 0], [0, 0, 1, 0], [0] * 4, [0] * 4]
    assert truth["hits"].sum(1).tolist() == [3, 1, 0, 0]
    assert truth["is_own"].tolist() == [True, True, True, False]
    logits = torch.tensor([[0.0, 0, 0, math.log(6)]] * 4)  # "None" has a tenth too.
    assert ranking_loss(logits, truth["wanted"]).tolist() == pytest.approx([math.log(10)] * 4)


def test_a_box_that_a_better_one_covers_does_not_calibrate():
    logits, hits = torch.tensor([[0.0, -1, math.log(3)]]), torch.tensor([[True, True, False]])
    loss = set_calibration_loss(logits, torch.tensor([[LEFT, LEFT, RIGHT]]), hits, torch.zeros(2))
    assert loss.item() == pytest.approx(math.log(2) + math.log(4))


def test_a_heat_map_has_a_peak_at_each_target_and_none_for_nothing(monkeypatch):
    torch.manual_seed(0)
    head = CorrelationHead(4, 1, 4, 4, 4)
    photos = head.encode_photos([torch.randn(2, 4, 8, 8)], torch.tensor([[0.0, 0, 32, 32]] * 2))
    texts = [{"kernels": torch.randn(count, 1, 1, 1, 4)} for count in (2, 1)]
    single = head.loss(photos[:1], texts[:1], [torch.tensor([RIGHT, LEFT])])
    as_sets = head.set_loss(photos[:1], texts[:1], [sample([LEFT, RIGHT], [[0, 1], [1, 0]])])
    torch.testing.assert_close(as_sets, single)

    monkeypatch.setattr(head, "_centre_loss", lambda photos, texts, heat: {"heat": heat})
    samples = [sample([LEFT, RIGHT], [[1, 1], [0, 0]]), sample([], [[]])]
    heat = head.set_loss(photos, texts, samples)["heat"]
    assert (heat == 1).nonzero().tolist() == [[0, 1 * 8 + 1], [0, 6 * 8 + 6]]
    assert not heat[1:].any()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The stored samples' photos, with a pair, an absent thing, and a photo of nothing."""
    rows = [
        ("0.png", "cup and plate", "0,4,12,16", 2),
        ("0.png", "cup and plate", "18,15,31,29", 2),
        ("0.png", "the red cup", "0,4,12,16", 1),
        ("0.png", "the green cup", ",,,", 0),
        ("1.png", "the green cup", ",,,", 0),
    ]
    lines = [f"{ROOT / 'data' / row[0]},{','.join(map(str, row[1:]))},train" for row in rows]
    path = tmp_path_factory.mktemp("sets") / "sets.csv"
    path.write_text("\n".join(["image,text,x1,y1,x2,y2,targets,split", *lines]))
    return path


def tune(run, name, table, work_dir, *options):
    arguments = ["--data", table, "--init", NEWEST / name / "model", "--work-dir", work_dir]
    return run("train", ROOT / f"configs/{name}.py", *arguments, *options)


@pytest.mark.parametrize("name", ["rccf", "rerank", "realtime", "owlvit"])
def test_a_stored_model_becomes_one_of_sets_with_the_same_best_guesses(run, table, tmp_path, name):
    options = ["--epochs", 1, "--cfg-options", "default_hooks.blend.shares=[0]"]
    assert tune(run, name, table, tmp_path, *options).status == 0
    before, after = (mmref.load(x, exact=True) for x in (NEWEST / name / "model", tmp_path))
    assert (before.backend.finds_sets, after.backend.finds_sets) == (False, True)
    for old, new in zip(
        *(x.ground(PHOTO, TEXTS, min_score=0) for x in (before, after)), strict=True
    ):
        assert new.box == pytest.approx(old.box, abs=0.2)


def test_a_model_that_cannot_give_sets_refuses_to_train_on_them(run, table, tmp_path):
    assert "none or several" in tune(run, "mutatt", table, tmp_path).refusal()


def test_int8_is_judged_by_whole_sets(run, tmp_path):
    (tmp_path / "t.csv").write_text(
        f"image,text,x1,y1,x2,y2,targets,split\n{PHOTO},the cup,,,,,0,val\n"
    )
    options = ["--int8", "--data", tmp_path / "t.csv", "--keep-training-photos"]
    outcome = run("export", tmp_path / "int8", "--model", NEWEST / "rccf/model", *options)
    # A model of single targets never says "not there".
    assert "Whole sets right on 1 expressions: 0.00 in fp32, 0.00 in int8" in outcome.out


@pytest.mark.parametrize("config", ["rccf_tiny_scenes", "rerank_tiny_scenes"])
def test_sets_are_learned_from_the_data(run, tmp_path, config):
    table = write_scenes(tmp_path / "scenes", train=2, val=0, seed=1, sets_of_objects=True)
    options = ["--epochs", 150, "--cfg-options", "default_hooks.checkpoint=None"]
    options += ["train_dataloader.dataset.pipeline.1.probability=0"]
    assert (
        run("train", config, "--data", table, "--work-dir", tmp_path / "run", *options).status == 0
    )
    assert read_model(tmp_path / "run").description["model"]["finds_sets"]
    figures = json.loads(run("test", "--model", tmp_path / "run", "--split", "train", "--json").out)
    assert figures["precision@F1=1"] > 0.7
    assert figures["no_target_accuracy"] > 0.7

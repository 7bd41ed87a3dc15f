import pytest
import torch
from mmengine.structures import InstanceData

from mmref.models.layers.feature_cache import FeatureCache

from .small_inputs import batch, random_boxes, sample, small_model

BOXES = [[2, 3, 30, 40], [20, 20, 60, 50], [40, 5, 55, 25]]
EXPRESSIONS = [("red cup", 0), ("the plate", 2)]


def scores_and_trunk_runs(model, boxes=BOXES, seed=0):
    runs = []
    with model.detector.backbone.register_forward_hook(lambda *_: runs.append(1)), torch.no_grad():
        (scores,) = model(*batch(sample([0, 0, 1], EXPRESSIONS, boxes=boxes, seed=seed)))
    return scores, len(runs)


def cached_files(tmp_path):
    return sorted(tmp_path.glob("cache/features/*/*.safetensors"))


@torch.no_grad()
def test_cached_and_fresh_features_give_the_same_scores():
    model = small_model()
    (missed, first), (hit, second) = scores_and_trunk_runs(model), scores_and_trunk_runs(model)
    assert (first, second) == (1, 0) and torch.equal(missed, hit)

    inputs = batch(sample([0, 0, 1], EXPRESSIONS, boxes=BOXES))
    given = InstanceData(bboxes=torch.tensor(BOXES).float(), labels=torch.tensor([0, 0, 1]))
    (fresh,) = model.encode_photos(inputs[0], torch.tensor([[0.0, 0, 64, 64]]), [given])
    (texts,) = model.extract_feat(*inputs)[1]
    torch.testing.assert_close(model.score(fresh, texts), hit, atol=1e-3, rtol=0)


def test_another_head_on_the_same_detector_shares_the_cache():
    model, other = small_model(), small_model(head__visual_guided=[])
    other.detector.load_state_dict(model.detector.state_dict())
    assert [scores_and_trunk_runs(each)[1] for each in (model, other)] == [1, 0]


def test_other_photos_boxes_weights_or_settings_never_hit():
    model = small_model()
    scores_and_trunk_runs(model)
    assert scores_and_trunk_runs(model, seed=1)[1] == 1
    assert scores_and_trunk_runs(model, boxes=random_boxes(3).numpy())[1] == 1

    finer = small_model(detector__roi_head__bbox_roi_extractor__roi_layer__sampling_ratio=3)
    finer.load_state_dict(model.state_dict())
    assert scores_and_trunk_runs(finer)[1] == 1
    for key in ("backbone.bn1.running_var", "roi_head.shared_head.layer2.0.conv1.weight"):
        model.detector.state_dict()[key].mul_(2)
        assert scores_and_trunk_runs(model)[1] == 1


def test_the_same_bytes_at_another_size_never_hit():
    cache = FeatureCache("network", 1)
    for shape in ((2, 3), (3, 2)):
        assert cache.fetch([torch.ones(shape)], lambda x: [x])[0].shape == shape


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_half_written_file_is_rebuilt(tmp_path, kept):
    model = small_model()
    expected, _ = scores_and_trunk_runs(model)
    (file,) = cached_files(tmp_path)
    whole = file.read_bytes()
    file.write_bytes(whole[: int(kept * len(whole))])
    scores, runs = scores_and_trunk_runs(model)
    assert runs == 1 and torch.equal(scores, expected) and file.read_bytes() == whole


def test_each_network_keeps_to_its_own_limit_and_spares_the_others(tmp_path):
    for network, limit in (("large", 20_000), ("small", 7000)):
        cache = FeatureCache(network, limit / 1e9)
        for value in range(5):
            (result,) = cache.fetch([torch.tensor(value)], lambda x: [x * torch.ones(1000)])
            assert (result == value).all()
    assert [file.parent.name for file in cached_files(tmp_path)] == ["large"] * 5 + ["small"] * 3


def test_training_goes_on_without_a_cache(tmp_path):
    model = small_model(cache_gigabytes=0)
    assert [scores_and_trunk_runs(model)[1] for _ in range(2)] == [1, 1]
    assert not (tmp_path / "cache").exists()

    (tmp_path / "cache").write_text("a file where the folder should be")
    assert scores_and_trunk_runs(small_model())[0].isfinite().all()

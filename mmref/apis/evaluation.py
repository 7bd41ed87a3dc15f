"""Testing a model on a config's test pipeline, through the same predictor that users call."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dist import get_dist_info
from mmengine.evaluator import Evaluator
from mmengine.logging import print_log
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from torch.utils.data import Subset
from tqdm import tqdm

from mmref.apis.inputs import batches
from mmref.apis.predictor import EncodedPhoto, Predictor
from mmref.config.data_sets import complete_loaders, data_sets
from mmref.config.overrides import registered
from mmref.datasets.dataset import ExpressionDataset, records_of
from mmref.datasets.detections import DetectionsFile
from mmref.datasets.sources import open_sources
from mmref.datasets.training_photos import TrainingPhotos
from mmref.deploy.backend import Regions
from mmref.evaluation.loop import ReadAhead, TestStep, plain_pipeline, run_test_loop
from mmref.evaluation.masks import require_masks
from mmref.evaluation.metric import PLOTTED_PRECISION, GroundingMetric
from mmref.models.pred_instances import pred_instances
from mmref.structures.answers import MAX_OBJECTS, Answer
from mmref.structures.records import Record, read_record_photo
from mmref.utils.building import building
from mmref.utils.errors import MMRefError
from mmref.utils.files import StrPath
from mmref.utils.nested import Json
from mmref.visualization.drawing import draw_answers, save_picture

CandidateSource = Callable[[Record], Regions]


def annotated_objects(record: Record) -> Regions:
    return Regions(record.boxes, record.categories)


@dataclass
class PredictorStep:
    """A predictor as a `test_step`, so that exports and fast paths are tested as they are used."""

    predictor: Predictor
    candidates: CandidateSource | None = None

    def __call__(self, data: dict) -> Sequence[DetDataSample]:
        samples, finds_sets = data["data_samples"], self.predictor.backend.finds_sets
        for sample, photo in zip(samples, self._encode(data["inputs"], samples), strict=True):
            texts = self.predictor.encode_texts(sample.expressions.texts, allow_unknown=True)
            count = MAX_OBJECTS if finds_sets else 1
            boxes, scores, picks = self.predictor.rank(photo, texts, count)
            sample.pred_instances = pred_instances(boxes, scores, finds_sets, texts.unknown_words)
            if self.candidates is annotated_objects:
                sample.pred_instances.picks = torch.tensor(picks[:, 0])
        return samples

    def _encode(self, canvases: Sequence, samples: Sequence[DetDataSample]) -> list[EncodedPhoto]:
        """Equal canvases are encoded once, unless each has its own candidates."""
        fitted = [(x.numpy(), y.placement) for x, y in zip(canvases, samples, strict=True)]
        if not all(canvas.size for canvas, _ in fitted):
            raise MMRefError("The test pipeline loads no photo. Test with a config whose does.")
        if self.candidates:
            regions = [self.candidates(sample.record) for sample in samples]
            return self.predictor.encode_fitted(fitted, regions)
        keys = [(canvas.shape, place.window, canvas.tobytes()) for canvas, place in fitted]
        distinct = dict(zip(keys, fitted, strict=True))
        photos = self.predictor.encode_fitted(list(distinct.values()))
        encoded = dict(zip(distinct, photos, strict=True))
        return [
            replace(encoded[key], placement=sample.placement)
            for key, sample in zip(keys, samples, strict=True)
        ]


def _sure_only(test_step: TestStep, min_score: float) -> TestStep:
    def step(data: dict) -> Sequence[DetDataSample]:
        samples = test_step(data)
        for found in (sample.pred_instances for sample in samples):
            found.objects = [[x for x in row if x.score >= min_score] for row in found.objects]
        return samples

    return step


def _with_masks(test_step: TestStep, predictor: Predictor) -> TestStep:
    def step(data: dict) -> Sequence[DetDataSample]:
        samples = test_step(data)
        for sample in samples:
            found = sample.pred_instances
            if boxes := list(dict.fromkeys(x.box for row in found.objects for x in row)):
                outlined = predictor.segment(read_record_photo(sample.record), boxes)
                masks = {box: x.cropped_mask for box, x in zip(boxes, outlined, strict=True)}
                found.objects = [
                    [replace(x, cropped_mask=masks[x.box]) for x in row] for row in found.objects
                ]
        return samples

    return step


def _own_batches(records: Sequence[Record], batch_size: int) -> list[list[int]]:
    """This process's share, in batches of `batch_size` photos with all the records of each."""

    def by_photo(places: Sequence[int]) -> list[list[int]]:
        groups: dict[str, list[int]] = {}
        for place in places:
            groups.setdefault(records[place].image, []).append(place)
        return list(groups.values())

    rank, world_size = get_dist_info()
    shares = np.array_split(np.concatenate(by_photo(range(len(records)))), world_size)
    groups = by_photo(shares[rank].tolist())
    # MMEngine needs as many results from every process, and drops the last ones again.
    groups += [[0]] * (len(shares[0]) - len(shares[rank]))
    return [[place for group in batch for place in group] for batch in batches(groups, batch_size)]


def _require_every_expression(packed: Record, whole: Record) -> None:
    if len(packed.texts) != len(whole.texts):
        raise MMRefError(
            f"The test pipeline kept {len(packed.texts)} of the {len(whole.texts)} expressions of "
            f"{whole.image}, and all must be scored. Take out the step that crops or recolours it."
        )


def _draw(sample: DetDataSample, folder: Path, as_sets: bool) -> None:
    """What was scored: the objects, or on single targets the best guess."""
    record, found = sample.record, sample.pred_instances
    answers = []
    for text, box, score, objects in zip(
        record.texts, found.bboxes.tolist(), found.scores.tolist(), found.objects, strict=True
    ):
        guess = tuple(box) if (objects if as_sets else score >= 0) else None
        shown = tuple(objects if as_sets else objects[:1])
        answers.append(Answer(text, guess, max(score, 0.0), objects=shown))
    truths = [record.boxes[is_target] for is_target in record.targets]
    picture = draw_answers(read_record_photo(record), answers, truths=truths)
    save_picture(picture, folder / f"{sample.sample_idx:06}_{Path(record.image).stem}.jpg")


def evaluate(
    test_step: TestStep,
    dataset: Any,
    records: Sequence[Record],
    evaluator: Evaluator,
    batch_size: int = 8,
    draw: Callable[[DetDataSample], None] | None = None,
) -> dict:
    """The evaluator's figures, and the time taken. Several processes share the photos.

    Args:
        dataset: It gives the packed sample of each of `records`.
        draw: It is called on each answered sample, outside the time taken.
    """
    loader = ReadAhead(dataset, _own_batches(records, batch_size))
    share = [records[place] for batch in loader.batches for place in batch]
    progress = tqdm(None, "Testing", len(share), unit="photo", disable=get_dist_info()[0] or None)
    seconds, resumed = 0.0, time.perf_counter()

    def timed_step(data: dict) -> Sequence[DetDataSample]:
        nonlocal seconds, resumed
        for sample in data["data_samples"]:
            _require_every_expression(sample.record, records[sample.sample_idx])
        samples = test_step(data)
        seconds += time.perf_counter() - resumed
        if draw:
            for sample in samples:
                draw(sample)
        progress.update(len(samples))
        resumed = time.perf_counter()
        return samples

    with progress:
        figures = run_test_loop(timed_step, loader, evaluator)
    figures.pop(PLOTTED_PRECISION, None)
    return figures | {
        "ms_per_photo": 1000 * seconds / len(share),
        "ms_per_expression": 1000 * seconds / sum(len(record.texts) for record in share),
    }


def load_records(dataset: dict) -> list[Record]:
    return list(DATASETS.build({**dataset, "pipeline": []}).records())


def data_files(config: Config) -> Iterator[StrPath]:
    """The annotation files and photos of a config's test data."""
    complete_loaders(config)
    for data in data_sets(config.test_dataloader.dataset):
        if data.get("type") == "ExpressionDataset" and data.get("path"):
            options: dict = {key: data.get(key) for key in ("sets", "scheme", "images")}
            for source in open_sources(data["path"], **options):
                yield from source.files()
        else:
            yield from (value for value in data.values() if isinstance(value, str))
            yield from (record.image for record in records_of(_build(data)))


def _build(dataset: dict) -> Any:
    with DefaultScope.overwrite_default_scope("mmdet"), building("test data"):
        return DATASETS.build(dataset)


@dataclass
class ScoredData:
    """A config's test data, less a model's training photos."""

    dataset: Any
    records: list[Record]
    left_out: list[str]
    counts: dict


def data_to_score(config: Config, description: Json | None) -> ScoredData:
    complete_loaders(config)
    dataset = _build(config.test_dataloader.dataset)
    records = list(records_of(dataset))
    split = next(data_sets(config.test_dataloader.dataset)).get("split")
    seen = TrainingPhotos() if description is None else TrainingPhotos.of(description)
    places, counts = seen.choose(records, split, config.get("keep_training_photos"))
    if not seen.is_known:
        counts["training_photos_unknown"] = True
    kept = [records[place] for place in places]
    left_out = {record.image for record in records} - {record.image for record in kept}
    subset: Any = Subset(dataset, places)
    subset.metainfo = dataset.metainfo
    return ScoredData(subset, kept, sorted(left_out), counts)


def evaluate_config(
    model: Predictor | BaseModel,
    config: Config,
    candidates: str = "det",
    show_dir: Path | None = None,
    description: Json | None = None,
    min_score: float | None = None,
    masks: bool = False,
) -> dict:
    """`evaluate` on a config's test data.

    Args:
        model: A predictor, or any model with a `test_step`.
        candidates: "gt", "det" or a detections file.
        description: The model's, so that its training photos are left out.
        min_score: Leave out the objects that score less, so that any model can say "not there".
        masks: Score each object's mask too.
    """
    if masks and not isinstance(model, Predictor):
        raise MMRefError("This baseline has no mask model. Leave out --masks.")
    complete_loaders(config)
    loader = config.test_dataloader
    for dataset in data_sets(loader.dataset):
        if isinstance(model, Predictor) and not dataset.get("pipeline"):
            dataset["pipeline"] = plain_pipeline(model.backend.frame)
        if masks and any(issubclass(x, ExpressionDataset) for x in registered(dataset.get("type"))):
            dataset["with_masks"] = True
    data = data_to_score(config, description)
    if masks:
        require_masks(data.records)
    as_sets = min_score is not None or any(record.has_sets for record in data.records)
    with DefaultScope.overwrite_default_scope("mmdet"), building("test_evaluator"):
        evaluator = Evaluator(config.test_evaluator)
    for metric in evaluator.metrics:
        if isinstance(metric, GroundingMetric):
            metric.left_out, metric.as_sets, metric.with_masks = data.left_out, as_sets, masks
    if isinstance(model, Predictor):
        step: TestStep = PredictorStep(model, candidate_source(candidates, data.records))
    elif candidates == "det":
        step = model.test_step
    else:
        raise MMRefError("This model has one stage, so it cannot be given candidates.")
    step = step if min_score is None else _sure_only(step, min_score)
    step = _with_masks(step, model) if masks else step
    draw = partial(_draw, folder=show_dir, as_sets=as_sets) if show_dir else None
    figures = evaluate(step, data.dataset, data.records, evaluator, loader.batch_size, draw)
    if config.get("model", {}).get("saw_test_photos"):
        figures["saw_test_photos"] = True
        _warn("This model's detector was trained on the test photos, which flatters its results.")
    figures.setdefault("unusable_expressions", 0)
    return figures | data.counts


def candidate_source(candidates: str, records: list[Record]) -> CandidateSource | None:
    if candidates in ("gt", "det"):
        return annotated_objects if candidates == "gt" else None
    detections = DetectionsFile(candidates)
    if unlisted := detections.count_unlisted(records):
        _warn(f"{candidates} has no box for {unlisted:,} photos; their expressions are misses.")
    return lambda record: Regions(*detections.candidates(record))


def _warn(message: str) -> None:
    print_log(message, "current", logging.WARNING)

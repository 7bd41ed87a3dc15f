"""Testing a model through the same predictor that users call."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dist import get_dist_info
from mmengine.evaluator import Evaluator
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from tqdm import tqdm

from mmref.apis.predictor import EncodedPhoto, Predictor, batches
from mmref.config.data_sets import complete_loaders
from mmref.datasets.detections import DetectionsFile
from mmref.datasets.sources import open_sources
from mmref.datasets.training_photos import TrainingPhotos
from mmref.deploy.backend import Regions
from mmref.structures.records import Record, read_record_photo
from mmref.utils.files import StrPath
from mmref.utils.nested import Json
from mmref.visualization.drawing import draw_answers, save_picture

CandidateSource = Callable[[Record], Regions]

_READERS = 4


def annotated_objects(record: Record) -> Regions:
    return Regions(record.boxes, record.categories)


def _read_ahead(predictor: Predictor, groups: Sequence[list[Record]]) -> Iterator[list]:
    """Each group's photos on their canvases, read while the group before is in the model."""
    with ThreadPoolExecutor(_READERS) as readers:
        ready = None
        for group in groups:
            coming = readers.map(lambda record: predictor.fit(read_record_photo(record)), group)
            if ready is not None:
                yield list(ready)
            ready = coming
        if ready is not None:
            yield list(ready)


def _encode_once(
    predictor: Predictor,
    records: Sequence[Record],
    batch_size: int,
    candidates: CandidateSource | None,
) -> Iterator[tuple[int, EncodedPhoto]]:
    """Each record's place and its photo. Sets share photos, but each has its own candidates."""
    places: dict[tuple, list[int]] = {}
    for place, record in enumerate(records):
        places.setdefault((record.image, record.size, candidates and place), []).append(place)
    groups = list(batches([records[first] for first, *_ in places.values()], batch_size))
    sharers = iter(places.values())
    for group, fitted in zip(groups, _read_ahead(predictor, groups), strict=True):
        regions = None if candidates is None else list(map(candidates, group))
        for photo in predictor.encode_fitted(fitted, regions):
            yield from ((place, photo) for place in next(sharers))


def evaluate(
    predictor: Predictor,
    records: Sequence[Record],
    evaluator: Evaluator,
    batch_size: int = 8,
    candidates: CandidateSource | None = None,
    show_dir: Path | None = None,
) -> dict:
    """The evaluator's figures, and the time taken. Several processes share the photos."""
    rank, world_size = get_dist_info()
    # MMEngine gathers results in turn from each process, and needs as many from every one.
    turns = range(rank, -(-len(records) // world_size) * world_size, world_size)
    share = [records[turn % len(records)] for turn in turns]
    answers: dict[int, dict] = {}
    drawing_time, started = 0.0, time.perf_counter()
    encoded = _encode_once(predictor, share, batch_size, candidates)
    for place, photo in tqdm(
        encoded, "Testing", len(share), unit="photo", disable=rank > 0 or None
    ):
        record = share[place]
        texts = predictor.encode_texts(record.texts, allow_unknown=True)
        boxes, scores, picks = (part[:, 0] for part in predictor.rank(photo, texts, 1))
        answers[place] = {"bboxes": boxes, "scores": scores, "unknown_words": texts.unknown_words}
        if candidates is annotated_objects:
            answers[place]["picks"] = picks
        if show_dir and turns[place] < len(records):
            paused = time.perf_counter()
            picture = draw_answers(
                read_record_photo(record),
                predictor.ground(photo, texts),
                truths=record.boxes[record.first_targets],
            )
            save_picture(picture, show_dir / f"{turns[place]:06}_{Path(record.image).stem}.jpg")
            drawing_time += time.perf_counter() - paused
    for place, record in enumerate(share):
        evaluator.process([{"record": record, "pred_instances": answers.pop(place)}])
    milliseconds = 1000 * (time.perf_counter() - started - drawing_time)
    return {
        **evaluator.evaluate(len(records)),
        "ms_per_photo": milliseconds / len(share),
        "ms_per_expression": milliseconds / sum(len(record.texts) for record in share),
    }


def load_records(dataset: dict) -> list[Record]:
    return list(DATASETS.build({**dataset, "pipeline": []}).records())


def data_files(config: Config) -> Iterator[StrPath]:
    """The annotation files and photos of a config's test data."""
    complete_loaders(config)
    data = config.test_dataloader.dataset
    if data.get("type") == "ExpressionDataset" and data.get("path"):
        for source in open_sources(data.path, *map(data.get, ("sets", "scheme", "images"))):
            yield from source.files()
    else:
        yield from (value for value in data.values() if isinstance(value, str))
        yield from (record.image for record in load_records(data))


def records_to_score(config: Config, description: Json | None) -> tuple[list[Record], dict]:
    """A config's test data less the model's training photos, and the figures that count those."""
    complete_loaders(config)
    dataset = config.test_dataloader.dataset
    records = load_records(dataset)
    seen = TrainingPhotos() if description is None else TrainingPhotos.of(description)
    kept, counts = seen.choose(records, dataset.get("split"), config.get("keep_training_photos"))
    if not seen.is_known:
        counts["training_photos_unknown"] = True
    return [records[place] for place in kept], counts


def evaluate_config(
    predictor: Predictor,
    config: Config,
    candidates: str = "det",
    show_dir: Path | None = None,
    description: Json | None = None,
) -> dict:
    """`evaluate` on a config's test data.

    Args:
        candidates: "gt", "det" or a detections file.
        description: The model's, so that its training photos are left out.
    """
    records, counts = records_to_score(config, description)
    with DefaultScope.overwrite_default_scope("mmdet"):
        evaluator = Evaluator(config.test_evaluator)
    source = candidate_source(candidates, records)
    figures = evaluate(
        predictor, records, evaluator, config.test_dataloader.batch_size, source, show_dir
    )
    if config.get("model", {}).get("saw_test_photos"):
        figures["saw_test_photos"] = True
        _warn("This model's detector was trained on the test photos, which flatters its results.")
    figures.setdefault("unusable_expressions", 0)
    return figures | counts


def candidate_source(candidates: str, records: list[Record]) -> CandidateSource | None:
    if candidates in ("gt", "det"):
        return annotated_objects if candidates == "gt" else None
    detections = DetectionsFile(candidates)
    if unlisted := detections.count_unlisted(records):
        _warn(f"{candidates} has no box for {unlisted:,} photos; their expressions are misses.")
    return lambda record: Regions(*detections.candidates(record))


def _warn(message: str) -> None:
    print_log(message, "current", logging.WARNING)

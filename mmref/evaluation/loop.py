"""MMEngine's own test loop, for use outside a runner. mmref has no other evaluation loop."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from mmengine.runner import TestLoop

from mmref.structures.geometry import Frame

# A model's `test_step`: from a batch to its samples, each with `pred_instances`.
TestStep = Callable[[dict], Sequence[DetDataSample]]

_READERS = 4


@dataclass
class ReadAhead:
    """A data loader that reads each batch in threads, while the one before is in the model.

    Attributes:
        batches: The indices of each batch's samples.
        dataset: The evaluator gathers as many results as this is long.
    """

    dataset: Any
    batches: Sequence[Sequence[int]]

    def __iter__(self) -> Iterator[dict]:
        with ThreadPoolExecutor(_READERS) as readers:
            coming = (readers.map(self._read, batch) for batch in self.batches)
            ahead = next(coming, None)
            while (ready := ahead) is not None:
                ahead = next(coming, None)
                yield pseudo_collate(list(ready))

    def _read(self, index: int) -> dict:
        sample = self.dataset[index]
        sample["data_samples"].set_metainfo({"sample_idx": index})
        return sample


def plain_pipeline(frame: Frame) -> list[dict]:
    """The steps that show a photo as prediction does."""
    fit = {"type": "FitPhoto", "frame": asdict(frame)}
    return [{"type": "LoadPhoto"}, fit, {"type": "PackExpressions"}]


def run_test_loop(test_step: TestStep, loader: ReadAhead, evaluator: Evaluator) -> dict:
    runner = SimpleNamespace(
        model=SimpleNamespace(test_step=test_step, eval=lambda: None),
        call_hook=lambda *args, **options: None,
        visualizer=SimpleNamespace(),
    )
    return TestLoop(runner, loader, evaluator).run()

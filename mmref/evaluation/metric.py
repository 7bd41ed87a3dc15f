"""The scoring of answers, as one of MMEngine's metrics."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmref.evaluation.figures import PRECISION, THRESHOLDS
from mmref.evaluation.scoring import report_figures, score_answers

# MMDetection's analyze_logs.py plots a validation figure only if it has a prefix and "mAP" in its
# name. With one target and one answer an expression, its AP is 1 for a hit and 0 for a miss.
PLOTTED_PRECISION = "grounding/top1_mAP_50"


@METRICS.register_module()
class GroundingMetric(BaseMetric):
    """Precision at each IoU threshold (inclusive), mean IoU, and gRefCOCO's figures for sets.

    No answer counts as a miss, as does an expression that a fault made unusable.
    Several sets or splits are pooled, and each is also given under "parts".

    Args:
        out_file: Where to write the row of every expression, as JSON Lines.
        report_file: Where to write the error report, as HTML.
        model_name: What that report calls the model.
    """

    default_prefix = ""
    # `mmref test` sets these. See `report_figures` and `score_answers`.
    left_out: Sequence[str] = ()
    as_sets = False
    with_masks = False

    def __init__(
        self,
        thresholds: Sequence[float] = THRESHOLDS,
        out_file: str | None = None,
        report_file: str | None = None,
        model_name: str = "",
    ) -> None:
        # Despite its name, this gathers through the process group, on a CPU too. The other way
        # passes pickles through the current folder, which several machines may not share.
        super().__init__(collect_device="gpu")
        self.thresholds, self.out_file, self.report_file = thresholds, out_file, report_file
        self.model_name = model_name

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        # One result a photo: MMEngine cuts the gathered list to the data set's length.
        for sample in data_samples:
            rows = score_answers(sample["record"], sample["pred_instances"], self.with_masks)
            self.results.append((sample.get("sample_idx", 0), rows))

    def compute_metrics(self, results: list) -> dict:
        rows = [row for _, photo in sorted(results, key=itemgetter(0)) for row in photo]
        figures = report_figures(
            rows,
            self.thresholds,
            self.out_file,
            self.report_file,
            self.left_out,
            self.as_sets,
            self.model_name,
        )
        if PRECISION in figures:
            figures[PLOTTED_PRECISION] = figures[PRECISION]
        return figures

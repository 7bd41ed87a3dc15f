"""COCO for pretraining detectors that have not seen the photos they will be tested on."""

from typing import Any

import mmref.compat  # noqa: F401 (mmdet.datasets does not import without it)

# isort: split
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmref.datasets.sources import COCO_SETS, held_out_photo_ids
from mmref.utils.files import StrPath


@DATASETS.register_module()
class CocoWithoutHeldOut(CocoDataset):
    """`CocoDataset` less every photo that RefCOCO, RefCOCO+ or RefCOCOg (umd) holds out.

    Args:
        refer_root: A refer root. All three sets must be in it, or some photos would leak.
    """

    def __init__(self, *args: Any, refer_root: StrPath, **kwargs: Any) -> None:
        self.held_out = held_out_photo_ids(refer_root, COCO_SETS)
        super().__init__(*args, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        photos = super().load_data_list()
        kept = [photo for photo in photos if photo["img_id"] not in self.held_out]
        print_log(
            f"Left out {len(photos) - len(kept):,} of {len(photos):,} COCO photos, "
            "which the RefCOCO sets hold out.",
            logger="current",
        )
        return kept

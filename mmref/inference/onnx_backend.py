"""Runs an exported folder, with numpy and an ONNX runtime alone."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from mmref.core.errors import MMRefError
from mmref.core.folder import Json
from mmref.core.geometry import Frame
from mmref.core.subwords import Subwords
from mmref.core.words import Tokenizer, Vocabulary
from mmref.inference.backend import Regions
from mmref.inference.runtimes import Arrays, Graph, OnnxRuntimeGraph, OpenVinoGraph, has_openvino

PHOTO_GRAPH, TEXT_GRAPH = "photo.onnx", "text.onnx"
MATCH_GRAPH, EXPLAIN_GRAPH = "match.onnx", "explain.onnx"


class OnnxBackend:
    """The image network runs on OpenVINO where that is installed, as it is faster on a CPU."""

    def __init__(
        self, folder: Path, export: Json, device: str | None, exact: bool, threads: int | None
    ) -> None:
        if exact and export["int8"]:
            raise MMRefError(f"{folder} is an int8 export, so it cannot keep to fp32.")
        self.folder, self.settings = folder, (device, threads)
        self.frame, self.takes_candidates = Frame(**export["frame"]), export["takes_candidates"]
        words = export["tokenizer"]
        self.tokenizer: Tokenizer = Vocabulary(**words) if "words" in words else Subwords(**words)
        self.text_graph = OnnxRuntimeGraph(folder / TEXT_GRAPH, *self.settings)
        self.match_graph = OnnxRuntimeGraph(folder / MATCH_GRAPH, *self.settings)
        is_fixed = not self.takes_candidates and not self.frame.longest
        self.photo_graph: Graph = (
            OpenVinoGraph(folder / PHOTO_GRAPH, threads)
            if is_fixed and self.text_graph.is_on_cpu and not exact and has_openvino()
            else OnnxRuntimeGraph(folder / PHOTO_GRAPH, *self.settings)
        )
        self.name = self.photo_graph.runtime + (" int8" if export["int8"] else "")

    @cached_property
    def explain_graph(self) -> Graph:
        return OnnxRuntimeGraph(self.folder / EXPLAIN_GRAPH, *self.settings)

    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Arrays]:
        return [
            self.photo_graph({"canvas": canvas, "window": window})
            for canvas, window in zip(canvases, windows, strict=True)
        ]

    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> Arrays:
        return self.text_graph({"tokens": tokens, "mask": mask})

    def match(self, photo: Arrays, texts: Arrays, count: int) -> Sequence[np.ndarray]:
        return list(
            self.match_graph({**photo, **texts, "slots": np.zeros(count, np.uint8)}).values()
        )

    def explain(self, photo: Arrays, texts: Arrays) -> Arrays:
        picks = self.match(photo, texts, 1)[2]
        return self.explain_graph({**photo, **texts, "picks": picks[:, 0]})

    def wait(self) -> None:
        """Every call here returns finished results."""

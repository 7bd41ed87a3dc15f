"""Runs an exported folder, with numpy and an ONNX runtime alone."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

import numpy as np

from mmref.checkpoint.description import CONFIG_FILE
from mmref.deploy.backend import Regions
from mmref.deploy.migration import migrate_export
from mmref.deploy.runtimes import (
    Arrays,
    Graph,
    OnnxRuntimeGraph,
    OpenVinoGraph,
    has_openvino,
)
from mmref.structures.geometry import Frame
from mmref.structures.photo_steps import PhotoStep, check_step_names, run_photo_steps
from mmref.utils.errors import MMRefError, first_line
from mmref.utils.nested import Json
from mmref.utils.tokenizers import build_tokenizer
from mmref.utils.words import Tokenizer

PHOTO_GRAPH, TEXT_GRAPH = "photo.onnx", "text.onnx"
MATCH_GRAPH, EXPLAIN_GRAPH = "match.onnx", "explain.onnx"
MASK_PHOTO_GRAPH, MASK_GRAPH = "mask_photo.onnx", "mask.onnx"


def photo_inputs(canvas: np.ndarray, window: np.ndarray) -> Arrays:
    """What a photo's chain of graphs starts from."""
    return {"canvas": canvas, "window": window, "size": np.array(canvas.shape[1::-1], np.float32)}


class OnnxBackend:
    """A convolutional image network runs on OpenVINO where that is installed, as it is faster."""

    def __init__(
        self, folder: Path, export: Json, device: str | None, exact: bool, threads: int | None
    ) -> None:
        try:
            export = migrate_export(export)
            is_int8, is_convolutional = export["int8"], export["convolutional"]
            self.frame = Frame(**export["frame"])
            self.tokenizer: Tokenizer = build_tokenizer(export["tokenizer"])
            self.steps = [self._step(**step) for step in export["steps"]]
            check_step_names(self.steps)
            self.takes_candidates: bool = export["takes_candidates"]
            self.finds_sets: bool = export["finds_sets"]
            self.explained_modules: Sequence[str] = tuple(export["explained_modules"])
            self.explains = EXPLAIN_GRAPH in export["graphs"]
        except (MMRefError, ImportError):
            raise
        except Exception as error:  # The tokenizers library raises plain exceptions.
            raise MMRefError(
                f"{folder / CONFIG_FILE} is damaged: {first_line(error)} Export the model again."
            ) from error
        if exact and is_int8:
            raise MMRefError(f"{folder} is an int8 export, so it cannot keep to fp32.")
        self.folder, self.device, self.threads = folder, device, threads
        text_graph = OnnxRuntimeGraph(folder / TEXT_GRAPH, device, threads)
        self.graphs: dict[str, Graph] = {TEXT_GRAPH: text_graph}
        # It takes seconds longer to load a transformer, and then runs it no faster.
        gains = is_convolutional and not self.takes_candidates
        if gains and text_graph.is_on_cpu and not exact and has_openvino():
            self.graphs[PHOTO_GRAPH] = OpenVinoGraph(folder / PHOTO_GRAPH, threads)
        self.name = self._graph(PHOTO_GRAPH).runtime + (" int8" if is_int8 else "")

    def _graph(self, name: str) -> Graph:
        if name not in self.graphs:
            self.graphs[name] = OnnxRuntimeGraph(self.folder / name, self.device, self.threads)
        return self.graphs[name]

    def _step(self, name: str, detects: bool) -> PhotoStep:
        return PhotoStep(name, lambda **known: self._graph(f"{name}.onnx")(known), detects)

    def encode_photos(
        self, canvases: Sequence[np.ndarray], windows: np.ndarray, regions: Sequence[Regions] | None
    ) -> list[Arrays]:
        return list(map(self._encode_photo, canvases, windows, regions or repeat(None)))

    def _encode_photo(
        self, canvas: np.ndarray, window: np.ndarray, given: Regions | None
    ) -> Arrays:
        known = photo_inputs(canvas, window)
        if given is not None:
            sure = np.ones(len(given.boxes), np.float32)
            known |= {"boxes": given.boxes, "labels": given.labels, "scores": sure}
        return run_photo_steps(self.steps, known, self.takes_candidates)

    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> Arrays:
        return self._graph(TEXT_GRAPH)({"tokens": tokens, "mask": mask})

    def match(self, photo: Arrays, texts: Arrays, count: int) -> Sequence[np.ndarray]:
        slots = {"slots": np.zeros(count, np.uint8)}
        return list(self._graph(MATCH_GRAPH)(photo | texts | slots).values())

    def explain(self, photo: Arrays, texts: Arrays) -> Arrays:
        if not self.explains:
            return {}
        picks = {"picks": self.match(photo, texts, 1)[2][:, 0]}
        return self._graph(EXPLAIN_GRAPH)(photo | texts | picks)

    def wait(self) -> None:
        """Every call here returns finished results."""


class OnnxMasker:
    def __init__(self, folder: Path, export: Json, device: str | None, threads: int | None) -> None:
        if MASK_GRAPH not in export["graphs"]:
            raise MMRefError(
                f"{folder} was exported without a mask model, so it gives only boxes. Export it "
                "again with --masks."
            )
        self.photo_graph = OnnxRuntimeGraph(folder / MASK_PHOTO_GRAPH, device, threads)
        self.mask_graph = OnnxRuntimeGraph(folder / MASK_GRAPH, device, threads)
        self.size: int = self.photo_graph.session.get_inputs()[0].shape[0]

    def encode_photo(self, canvas: np.ndarray) -> Arrays:
        return self.photo_graph({"canvas": canvas})

    def segment(self, photo: Arrays, boxes: np.ndarray) -> Sequence[np.ndarray]:
        return list(self.mask_graph(photo | {"boxes": boxes}).values())

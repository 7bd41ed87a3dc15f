"""Runs an exported folder, with numpy and an ONNX runtime alone."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np

from mmref.checkpoint.description import CONFIG_FILE
from mmref.deploy.backend import Regions
from mmref.deploy.cpus import usable_threads
from mmref.deploy.migration import migrate_export
from mmref.deploy.runtimes import (
    Arrays,
    Graph,
    OnnxRuntimeGraph,
    OpenVinoGraph,
    is_installed,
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


def _unpadded(tokens: np.ndarray, mask: np.ndarray) -> Arrays:
    length = mask.sum(-1).max()
    return {"tokens": tokens[..., :length], "mask": mask[..., :length]}


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class OnnxBackend:
    """A convolutional image network runs on OpenVINO where that is installed, as it is faster.

    Args:
        weights: Gives those of a graph, by its file's name, if the graphs do not hold them.
    """

    def __init__(
        self,
        folder: Path,
        export: Json,
        device: str | None,
        exact: bool,
        threads: int | None,
        weights: Callable[[str], Arrays] | None = None,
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
            self.reads_singly: bool = export.get("int8_text", False)
            self.explains = EXPLAIN_GRAPH in export["graphs"]
        except (MMRefError, ImportError):
            raise
        except Exception as error:  # The tokenizers library raises plain exceptions.
            raise MMRefError(
                f"{folder / CONFIG_FILE} is damaged: {first_line(error)} Export the model again."
            ) from error
        if exact and is_int8:
            raise MMRefError(f"{folder} is an int8 export, so it cannot keep to fp32.")
        self.folder, self.device, self.threads, self.weights = folder, device, threads, weights
        self.graphs: dict[str | tuple[str, int], Graph] = {}
        match_graph = self.graphs[MATCH_GRAPH] = self._open(MATCH_GRAPH, threads)
        # It takes seconds longer to load a transformer, and then runs it no faster.
        gains = is_convolutional and not self.takes_candidates
        if gains and match_graph.is_on_cpu and not exact and is_installed("openvino"):
            self.graphs[PHOTO_GRAPH] = OpenVinoGraph(folder / PHOTO_GRAPH, threads)
        self.name = self._graph(PHOTO_GRAPH).runtime + (" int8" if is_int8 else "")

    def _open(self, name: str, threads: int | None) -> OnnxRuntimeGraph:
        weights = self.weights(name) if self.weights else None
        return OnnxRuntimeGraph(self.folder / name, self.device, threads, weights)

    def _graph(self, name: str) -> Graph:
        if name not in self.graphs:
            self.graphs[name] = self._open(name, self.threads)
        return self.graphs[name]

    def _run_each(self, name: str, passes: Sequence[Arrays]) -> list[Arrays]:
        """A small pass is hard to share out, so each of many gets a thread of its own."""
        threads = min(usable_threads(self.threads), len(passes))
        if threads == 1:
            return list(map(self._graph(name), passes))
        if (name, 1) not in self.graphs:
            self.graphs[name, 1] = self._open(name, 1)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.graphs[name, 1], passes))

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

    def encode_texts(self, tokens: np.ndarray, mask: np.ndarray) -> list[Arrays]:
        """In int8, texts that share a pass would share ranges, and change each other's answers."""
        passes = [{"tokens": tokens, "mask": mask}]
        if self.reads_singly:
            passes = list(map(_unpadded, tokens[:, None], mask[:, None]))
        return self._run_each(TEXT_GRAPH, passes)

    def match(self, photo: Arrays, texts: list[Arrays], count: int) -> Sequence[np.ndarray]:
        slots = {"slots": np.zeros(count, np.uint8)}
        return list(
            _joined(self._run_each(MATCH_GRAPH, [photo | x | slots for x in texts])).values()
        )

    def explain(self, photo: Arrays, texts: list[Arrays]) -> Arrays:
        if not self.explains:
            return {}
        picked = [x | {"picks": self.match(photo, [x], 1)[2][:, 0]} for x in texts]
        return _joined([self._graph(EXPLAIN_GRAPH)(photo | x) for x in picked])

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

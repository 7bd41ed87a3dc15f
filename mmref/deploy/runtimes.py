"""Running an ONNX graph. Both runtimes report home by default; here, neither does."""

import functools
import importlib.util
import mmap
import os
import re
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from mmref.deploy.cpus import cpu_allowance, usable_threads
from mmref.utils.errors import MMRefError

Arrays = dict[str, np.ndarray]

# ONNX names a file of weights under the key "location". In protobuf, a string follows its length,
# here 8, which may also be padded out to end in a zero byte.
_EXTERNAL_DATA = re.compile(rb"location(?<=[\x08\x00]location)")
_SLOWER_FUSED = ["SkipLayerNormFusion"]


class Graph(Protocol):
    runtime: str

    def __call__(self, inputs: Arrays) -> Arrays:
        """Outputs by name. Inputs that the graph has no use for are ignored."""


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise MMRefError("Exported models need ONNX Runtime: pip install onnxruntime") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def import_openvino() -> ModuleType:
    # Its converter sends an event when imported. The package does without it if the import fails.
    converter = "openvino.tools.ovc"
    is_blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_blocked:
            del sys.modules[converter]
    return openvino


@functools.cache
def _openvino_core() -> Any:
    """Never freed: it lends its thread a signal stack, which dangles if another thread frees it."""
    return import_openvino().Core()


def _check_is_self_contained(path: Path) -> None:
    """Exports hold their weights, so no runtime is ever left to follow a path that one names."""
    if not path.is_file() or not path.stat().st_size:
        raise MMRefError(f"{path} is missing or empty. Copy the whole export, or export it again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _EXTERNAL_DATA.search(content):
            raise MMRefError(
                f"{path} takes weights from another file, which could be any on this machine, so "
                "it was not loaded. Export the model again."
            )


def _unreadable(path: Path, runtime: str, error: Exception) -> MMRefError:
    reason = str(error).strip().splitlines()[-1]
    return MMRefError(f"{runtime} cannot load {path}: {reason} Export it again, or upgrade.")


class OnnxRuntimeGraph:
    runtime = "ONNX Runtime"

    def __init__(
        self,
        path: Path,
        device: str | None = None,
        threads: int | None = None,
        weights: Arrays | None = None,
    ) -> None:
        """`weights` are for mmref's own graphs, which only name theirs."""
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        if weights is None:
            _check_is_self_contained(path)
        else:
            self.weights = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
            options.add_external_initializers(list(weights), self.weights)
        # Left to choose, it pins a thread to each of the machine's cores, allowed or not.
        options.intra_op_num_threads = threads or cpu_allowance() or 0
        options.log_severity_level = 3
        # Each graph has its own threads, which would spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list = ["CPUExecutionProvider"]
        kind, _, number = (device or "").partition(":")
        if (
            kind in ("", "cuda")
            and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        ):
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": number or "0"}))
        elif kind not in ("", "cpu"):
            raise MMRefError(
                f"This ONNX Runtime has no device {device!r}. Use 'cpu', or 'cuda' after "
                "installing onnxruntime-gpu."
            )
        try:
            self.session = onnxruntime.InferenceSession(
                path, options, providers, disabled_optimizers=_SLOWER_FUSED
            )
        except Exception as error:  # Its errors share no base class.
            raise _unreadable(path, self.runtime, error) from error
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        self.outputs = [entry.name for entry in self.session.get_outputs()]
        # When CUDA fails to load, or fails later, ONNX Runtime goes on with the CPU.
        self.is_on_cpu = "CUDAExecutionProvider" not in self.session.get_providers()
        if kind == "cuda":
            if self.is_on_cpu:
                raise MMRefError(
                    f"ONNX Runtime could not start the device {device!r}. Check that the GPU is "
                    "there, with the CUDA and cuDNN that onnxruntime-gpu needs, or use 'cpu'."
                )
            self.session.disable_fallback()

    def __call__(self, inputs: Arrays) -> Arrays:
        values = self.session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, values, strict=True))


class OpenVinoGraph:
    runtime = "OpenVINO"

    def __init__(self, path: Path, threads: int | None = None) -> None:
        _check_is_self_contained(path)
        threads = threads or cpu_allowance()
        settings: dict = {"INFERENCE_NUM_THREADS": threads} if threads else {}
        try:
            model = _openvino_core().read_model(path)
            kinds = {node.get_type_name() for node in model.get_ops()}
            if {"DeformableConvolution", "FakeQuantize"} <= kinds and is_installed("numba"):
                from mmref.deploy.int8_deform import quantise_deformable

                quantise_deformable(model, usable_threads(threads))
                settings["INFERENCE_PRECISION_HINT"] = "f32"  # Upsampling is slow in bf16.
            self.compiled = _openvino_core().compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise _unreadable(path, self.runtime, error) from error
        # A port has the names of all the values that were merged into it.
        self.inputs = {name for port in self.compiled.inputs for name in port.names}
        self.lock = threading.Lock()  # A compiled model has one request, for one call at a time.

    def __call__(self, inputs: Arrays) -> Arrays:
        with self.lock:
            values = self.compiled({name: inputs[name] for name in self.inputs & inputs.keys()})
        return {name: value for port, value in values.items() for name in port.names}

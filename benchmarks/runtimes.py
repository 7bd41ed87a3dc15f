"""Every way to run RCCF at 512x512 on a CPU, from photo file to box, in one run.

    python benchmarks/runtimes.py [--runs 10] [--compile]

Weights are random. It needs the `export` and `openvino` extras.
"""

import argparse
import tempfile
from pathlib import Path

import torch

import mmref.plugin
from mmref.apis.benchmark import photo_to_box, processor_name, sample_photo, time_in_turn
from mmref.apis.loading import fast_predictor
from mmref.apis.predictor import Predictor
from mmref.apis.reference import plain_predictor, random_model
from mmref.config.loading import load_config
from mmref.deploy.export import export_model
from mmref.deploy.onnx_backend import PHOTO_GRAPH
from mmref.deploy.quantisation import quantise_export
from mmref.deploy.runtimes import OnnxRuntimeGraph

GFLOP = 51  # Of the image network, without dense heads.


def exported(
    config: dict, folder: Path, photo: Path, plain: bool = False, int8: bool = False
) -> Path:
    model = random_model(config, plain)
    description = export_model(model, {}, folder)
    if int8:
        quantise_export(model, description, folder, [photo])
    return folder


def on_onnxruntime(folder: Path) -> Predictor:
    model = mmref.load(folder, device="cpu")
    model.backend.graphs[PHOTO_GRAPH] = OnnxRuntimeGraph(folder / PHOTO_GRAPH, "cpu")
    return model


def compiled(config: dict) -> Predictor:
    model = fast_predictor(random_model(config), "cpu")
    for part in model.backend.model.image_network():
        part.compile(options={"freezing": True})
    return model


def peak_gflops() -> float:
    maps = torch.randn(1, 256, 64, 64).contiguous(memory_format=torch.channels_last)
    conv = torch.nn.Conv2d(256, 256, 3, padding=1).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        milliseconds = time_in_turn({"conv": lambda: conv(maps)}, 20)["conv"]["median"]
    return 2 * conv.weight.numel() * 64 * 64 / milliseconds / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--compile", action="store_true", help="also try torch.compile; slow")
    args = parser.parse_args()

    config = load_config("rccf_dla34_refcoco").model
    with tempfile.TemporaryDirectory() as scratch:
        photo = Path(scratch, "photo.jpg")
        photo.write_bytes(sample_photo())
        plain = exported(config, Path(scratch, "plain"), photo, plain=True)
        fp32 = exported(config, Path(scratch, "fp32"), photo)
        int8 = exported(config, Path(scratch, "int8"), photo, int8=True)
        models = {
            "plain reference": plain_predictor(random_model(config, True), torch.device("cpu")),
            "plain reference, OpenVINO": mmref.load(plain, device="cpu"),
            "model folder, exact": fast_predictor(random_model(config), "cpu", exact=True),
            "model folder, default": fast_predictor(random_model(config), "cpu"),
            "export, ONNX Runtime": on_onnxruntime(fp32),
            "export, OpenVINO": mmref.load(fp32, device="cpu"),
            "int8 export, ONNX Runtime": on_onnxruntime(int8),
            "int8 export, OpenVINO": mmref.load(int8, device="cpu"),
        }
        if args.compile:
            models["model folder, torch.compile"] = compiled(config)
        times = time_in_turn(
            {name: photo_to_box(x, photo) for name, x in models.items()}, args.runs
        )

    rate = peak_gflops()
    print(
        f"{processor_name()}: {rate:.0f} GFLOP/s in fp32, so {1000 * GFLOP / rate:.0f} ms at best"
    )
    print(f"{'':<41}  plain OpenVINO")
    for name, spread in times.items():
        plain, converted = (
            times[row]["median"] / spread["median"]
            for row in ("plain reference", "plain reference, OpenVINO")
        )
        print(f"{name:<30}{spread['median']:>8.0f} ms{plain:>6.1f}x{converted:>8.2f}x")


if __name__ == "__main__":
    main()

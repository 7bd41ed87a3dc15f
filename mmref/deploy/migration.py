"""Exports of mmref 0.1.0 list their graphs, but not how they follow each other."""

from mmref.utils.nested import Json

_STEPS = {"photo": False, "proposals": True, "detections": True, "regions": False}


def migrate_export(export: Json) -> Json:
    """The `export` of a description, with the keys that are written today."""
    if "steps" in export:
        return export
    is_mutatt = "regions.onnx" in export["graphs"]
    return {
        "steps": [
            {"name": name, "detects": detects}
            for name, detects in _STEPS.items()
            if f"{name}.onnx" in export["graphs"]
        ],
        "takes_candidates": is_mutatt,
        "explained_modules": ["subject", "location", "relation"] if is_mutatt else [],
        "finds_sets": False,
        "convolutional": True,
        **export,
    }

"""The one `custom_imports` target: importing it registers every mmref part with MMDetection."""

from mmref.core.collector import collection_paused

with collection_paused():
    import mmref.compat
    import mmref.datasets.coco
    import mmref.datasets.scenes
    import mmref.datasets.transforms
    import mmref.engine.blend
    import mmref.engine.runner
    import mmref.engine.training
    import mmref.evaluation.metric
    import mmref.models  # noqa: F401

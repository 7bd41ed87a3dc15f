"""The one `custom_imports` target: importing it registers every mmref part with MMDetection."""

from mmref.utils.garbage import collection_paused

with collection_paused():
    import mmref.compat
    import mmref.datasets.coco
    import mmref.datasets.scenes.generator
    import mmref.datasets.transforms.steps
    import mmref.engine.hooks
    import mmref.engine.runner
    import mmref.engine.training
    import mmref.evaluation.metric
    import mmref.models  # noqa: F401

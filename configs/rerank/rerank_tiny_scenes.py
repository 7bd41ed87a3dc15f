# The small RCCF with a re-ranking head, on the same scenes for the same number of steps.
_base_ = ["../rccf/rccf_tiny_scenes.py"]

_dense = {part: _base_.model.pop(part) for part in ("backbone", "neck", "head")}
model = dict(
    type="Reranker",
    stage=dict(type="CorrelationStage", pool=7, **_dense),
    head=dict(type="RerankHead", channels=48, layers=3, heads=6, counts=True),
    shortlist=7,
    has_every_object=True,
)

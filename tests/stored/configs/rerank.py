# ruff: noqa: C408
_base_ = ["./rccf.py"]

_dense = {part: _base_.model.pop(part) for part in ("backbone", "neck", "head")}
model = dict(
    type="Reranker",
    stage=dict(type="CorrelationStage", pool=4, **_dense),
    head=dict(type="RerankHead", channels=4, layers=1, heads=1),
    shortlist=4,
)

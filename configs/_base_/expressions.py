# Loaders of referring expressions. A sample is one photo with all its expressions.
# mmref applies `data` and `model.frame` to every loader, but keeps what a loader sets itself.
data = dict(type="ExpressionDataset", path="data/refer", sets=["refcoco"])
# Stock tools apply nothing, so the loaders hold this copy. The slash and the tuple keep it apart
# from the same values where a loader sets them itself.
loader_data = dict(type="ExpressionDataset", path="data/refer/", sets=("refcoco",))

_pipeline = [dict(type="LoadPhoto"), dict(type="FitPhoto"), dict(type="PackExpressions")]
train_dataloader = dict(
    batch_size=16,
    num_workers=2,
    pin_memory=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**loader_data, split="train", training=True, pipeline=_pipeline),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**loader_data, split="val", pipeline=_pipeline),
)
test_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**loader_data, split=None, pipeline=_pipeline),
)
val_evaluator = dict(type="GroundingMetric")
test_evaluator = dict(type="GroundingMetric")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

# Loaders of referring expressions. A sample is one photo with all its expressions.
# The runner gives each loader `data`, and each step that places a photo the model's `frame`.
data = dict(type="ExpressionDataset", path="data/refer", sets=["refcoco"])

_pipeline = [dict(type="LoadPhoto"), dict(type="FitPhoto"), dict(type="PackExpressions")]
train_dataloader = dict(
    batch_size=16,
    num_workers=2,
    pin_memory=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(split="train", training=True, pipeline=_pipeline),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(split="val", pipeline=_pipeline),
)
test_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(split=None, pipeline=_pipeline),
)
val_evaluator = dict(type="GroundingMetric")
test_evaluator = dict(type="GroundingMetric")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

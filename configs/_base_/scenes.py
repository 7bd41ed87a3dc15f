# Generated scenes of 128 pixels.
_base_ = ["./expressions.py"]

data = loader_data = dict(_delete_=True, type="SceneDataset", train=3000, val=500, seed=0)

_pipeline = [dict(type="LoadPhoto"), dict(type="FitPhoto"), dict(type="PackExpressions")]
_flipping = [_pipeline[0], dict(type="FlipPhoto"), *_pipeline[1:]]
_scenes = dict(**data, frame=dict(size=128))
train_dataloader = dict(
    num_workers=0, dataset=dict(**_scenes, split="train", training=True, pipeline=_flipping)
)
val_dataloader = dict(dataset=dict(**_scenes, split="val", pipeline=_pipeline))
test_dataloader = dict(dataset=dict(**_scenes, split=None, pipeline=_pipeline))

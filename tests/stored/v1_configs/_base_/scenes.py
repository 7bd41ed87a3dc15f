# Generated scenes of 128 pixels.
_base_ = ["./expressions.py"]

data = dict(_delete_=True, type="SceneDataset", train=3000, val=500, seed=0)
train_dataloader = dict(
    num_workers=0,
    dataset=dict(
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="FlipPhoto"),
            dict(type="FitPhoto"),
            dict(type="PackExpressions"),
        ]
    ),
)

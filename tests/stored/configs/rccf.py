# ruff: noqa: C408
_base_ = ["../../../configs/rccf/rccf_tiny_scenes.py"]

model = dict(
    frame=dict(size=32),
    backbone=dict(stem_channels=4, channels=[4, 4]),
    neck=dict(widths=[4, 4], levels=1, deformable=True),
    text_encoder=dict(embedding_channels=4, word_channels=4, hidden_channels=4),
    head=dict(hidden_channels=4),
)
optim_wrapper = dict(optimizer=dict(lr=2e-2))
param_scheduler = []
train_cfg = dict(max_epochs=60, val_interval=60)
default_hooks = dict(checkpoint=dict(interval=59))

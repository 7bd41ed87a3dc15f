# ruff: noqa: C408
_base_ = ["../../../configs/mutatt/mutatt_tiny_scenes.py"]

custom_imports = dict(imports=["mmref.plugin", "tests.stored.parts"])
model = dict(
    frame=dict(size=32),
    detector=dict(
        backbone=dict(base_channels=4, num_stages=1, strides=[1], dilations=[1], out_indices=[0]),
        rpn_head=dict(
            in_channels=4, feat_channels=4, anchor_generator=dict(scales=[3], strides=[4])
        ),
        roi_head=dict(
            bbox_roi_extractor=dict(out_channels=4, featmap_strides=[4]),
            shared_head=dict(_delete_=True, type="OneLayer", channels=4),
            bbox_head=dict(in_channels=4),
        ),
    ),
    text_encoder=dict(embedding_channels=4, word_channels=4, hidden_channels=2),
    head=dict(channels=4, visual_guided=["subject"], language_guided=["subject"]),
)
optim_wrapper = dict(optimizer=dict(lr=2e-2))
param_scheduler = []
train_cfg = dict(max_epochs=60, val_interval=60)
detector_training = dict(param_scheduler=[], train_cfg=dict(max_epochs=60))
default_hooks = dict(checkpoint=dict(interval=59))

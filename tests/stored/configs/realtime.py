# ruff: noqa: C408
_base_ = ["../../../configs/rerank/rerank_dinov2_refcoco.py"]

model = dict(
    frame=dict(size=28),
    text_encoder=dict(embedding_channels=4, word_channels=4, min_count=1),
    stage=dict(
        backbone=dict(
            pretrained=None,
            levels=[0, 1],
            strides=[7, 7],
            options=dict(depth=2, embed_dim=6, patch_size=7),
        ),
        pool=6,
        channels=4,
        depth=1,
    ),
    head=dict(channels=4, layers=1, heads=1),
    shortlist=6,
)
optim_wrapper = dict(optimizer=dict(lr=2e-2))
param_scheduler = []
train_cfg = dict(max_epochs=60, val_interval=60)
default_hooks = dict(checkpoint=dict(interval=59))

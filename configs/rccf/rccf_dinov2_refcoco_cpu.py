# RCCF for a CPU and about two thousand photos: a frozen DINOv2 at 168 pixels, and a narrow neck.
_base_ = ["./rccf_dla34_refcoco.py"]

model = dict(
    frame=dict(size=168, stretch=True),
    backbone=dict(
        type="FrozenTimmTrunk",
        name="vit_small_patch14_dinov2",
        pretrained="timm/vit_small_patch14_dinov2.lvd142m",
        levels=[10, 8, 10],
        strides=[14, 28, 56],
    ),
    neck=dict(widths=[128, 128, 128], deformable=False),
    text_encoder=dict(
        embedding_channels=128, word_channels=128, hidden_channels=96, dropout=0.25, min_count=2
    ),
    head=dict(hidden_channels=128, size_weight=1.0),
)

data = loader_data = dict(sets=("refcoco", "refcoco+", "refcocog"))
_dataset = dict(**loader_data, frame=model["frame"])
val_dataloader = test_dataloader = dict(dataset=_dataset)
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(
        **_dataset,
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="FlipPhoto"),
            dict(type="ShiftAndScale", scale=(0.85, 1.3)),
            dict(type="PackExpressions"),
        ],
    ),
)
auto_scale_lr = dict(base_batch_size=8)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.1, fused=True), clip_grad=dict(max_norm=5)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.3),
    dict(type="CosineAnnealingLR", begin=2, end=12, eta_min_ratio=0.02),
]
train_cfg = dict(max_epochs=12, val_interval=4)

# The smallest model for photos, which knows only its training words:
# a frozen DINOv2, a light detector, and the re-ranking head.
_base_ = ["../_base_/runtime.py", "../_base_/expressions.py"]

model = dict(
    type="Reranker",
    frame=dict(size=112, stretch=True),
    text_encoder=dict(
        type="WordEncoder",
        embedding_channels=96,
        word_channels=96,
        dropout=0.2,
        min_count=2,
    ),
    stage=dict(
        type="DetectorStage",
        backbone=dict(
            type="FrozenTimmTrunk",
            name="vit_small_patch14_dinov2",
            pretrained="timm/vit_small_patch14_dinov2.lvd142m",
            levels=[2, 5, 8, 10],
            strides=[14] * 4,
            options=dict(img_size=112),
        ),
        pool=24,
    ),
    head=dict(
        type="RerankHead",
        channels=96,
        layers=2,
        dropout=0.15,
        appearance_dropout=0.3,
        word_dropout=0.1,
    ),
    shortlist=24,
    calibration_share=0.05,
)
default_hooks = dict(blend=dict(calibrates_below=100))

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
            dict(type="ShiftAndScale", scale=(0.85, 1.35)),
            dict(type="PackExpressions"),
        ],
    ),
)
auto_scale_lr = dict(enable=False, base_batch_size=8)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.1, fused=True),
    paramwise_cfg=dict(custom_keys=dict(calibration=dict(lr_mult=3, decay_mult=0))),
    clip_grad=dict(max_norm=5),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.2),
    dict(type="CosineAnnealingLR", begin=3, end=14, eta_min_ratio=0.02),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=14, val_interval=14)

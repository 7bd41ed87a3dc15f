# For real time on a CPU: a frozen ResNet-18, a light RCCF, and the re-ranking head.
_base_ = ["../_base_/runtime.py", "../_base_/expressions.py"]

model = dict(
    type="Reranker",
    frame=dict(size=256, stretch=True),
    text_encoder=dict(
        type="BiLSTMEncoder",
        embedding_channels=96,
        word_channels=96,
        hidden_channels=48,
        dropout=0.2,
        min_count=2,
    ),
    stage=dict(
        type="CorrelationStage",
        backbone=dict(
            type="FrozenTimmTrunk",
            name="resnet18",
            pretrained="timm/resnet18.a1_in1k",
            strides=[16, 32],
        ),
        neck=dict(type="DLANeck", widths=[96, 128], levels=1, deformable=False),
        head=dict(type="CorrelationHead", hidden_channels=96, size_weight=0.5, offset_weight=0.5),
        pool=10,
    ),
    head=dict(type="RerankHead", channels=64, layers=2, dropout=0.1),
    shortlist=10,
    calibration_share=0.05,
)

data = dict(sets=["refcoco", "refcoco+", "refcocog"])
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="FlipPhoto"),
            dict(type="ShiftAndScale", scale=(0.85, 1.2)),
            dict(type="PackExpressions"),
        ]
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
    dict(type="CosineAnnealingLR", begin=2, end=7, eta_min_ratio=0.02),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=7, val_interval=7)

# A small RCCF that learns generated scenes in minutes on a CPU.
_base_ = ["../_base_/runtime.py", "../_base_/scenes.py"]

model = dict(
    type="RCCF",
    frame=dict(size=128),
    backbone=dict(type="SmallTrunk", stem_channels=24, channels=[48, 64, 96, 128]),
    neck=dict(type="DLANeck", widths=[48, 64, 96, 128], deformable=False),
    text_encoder=dict(
        type="BiLSTMEncoder", embedding_channels=64, word_channels=64, hidden_channels=64
    ),
    head=dict(type="CorrelationHead", hidden_channels=64, size_weight=0.5),
)

train_dataloader = dict(batch_size=8)
auto_scale_lr = dict(enable=False, base_batch_size=8)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=5),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=0.3),
    dict(type="CosineAnnealingLR", begin=4, end=10, eta_min_ratio=0.01),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=10, val_interval=5)

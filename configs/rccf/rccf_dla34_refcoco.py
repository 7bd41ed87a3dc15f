# RCCF as published. It starts from ImageNet weights, which is row 7 of the paper's Table 4.
# For row 10, pass --init with a trunk and neck pretrained on COCO.
_base_ = ["../_base_/runtime.py", "../_base_/expressions.py"]

model = dict(
    type="RCCF",
    frame=dict(size=512),
    backbone=dict(type="TimmTrunk", name="dla34", pretrained="timm/dla34.in1k"),
    neck=dict(type="DLANeck", widths=[64, 128, 256, 512], levels=3),
    text_encoder=dict(
        type="BiLSTMEncoder", embedding_channels=1024, word_channels=512, hidden_channels=256
    ),
    head=dict(type="CorrelationHead", hidden_channels=256, size_weight=0.1, offset_weight=1.0),
)

# The paper's batch is 128 expressions. RefCOCO has 7.1 a photo, so that is 18 photos.
train_dataloader = dict(
    batch_size=18,
    dataset=dict(
        frame=model["frame"],
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="ShiftAndScale", scale=(0.6, 1.4)),
            dict(type="PackExpressions"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(dataset=dict(frame=model["frame"]))
auto_scale_lr = dict(enable=False, base_batch_size=18)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=5e-4))
param_scheduler = [dict(type="MultiStepLR", milestones=[60, 70], gamma=0.1)]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=80, val_interval=5)

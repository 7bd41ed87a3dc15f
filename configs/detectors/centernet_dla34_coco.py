# Pretrains RCCF's trunk and neck as a CenterNet detector, with CenterNet's own schedule, on COCO
# without the photos that RefCOCO, RefCOCO+ or RefCOCOg holds out.
_base_ = ["../_base_/runtime.py", "../_base_/coco.py"]

model = dict(
    type="CenterNet",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=128,
    ),
    backbone=dict(type="TimmTrunk", name="dla34", pretrained="timm/dla34.in1k"),
    neck=dict(type="DLANeck", widths=[64, 128, 256, 512], levels=1),
    bbox_head=dict(type="CenterNetHead", in_channels=64, feat_channels=256, num_classes=80),
    test_cfg=dict(topk=100, local_maximum_kernel=3, max_per_img=100),
)

train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PhotoMetricDistortion"),
            dict(type="RandomResize", scale=(512, 512), ratio_range=(0.6, 1.4), keep_ratio=True),
            dict(type="RandomCrop", crop_size=(512, 512), allow_negative_crop=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
auto_scale_lr = dict(enable=True, base_batch_size=128)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=5e-4))
param_scheduler = [dict(type="MultiStepLR", milestones=[90, 120], gamma=0.1)]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=140)

# MutAtt's detector: stock MMDetection, trained on COCO without any photo that RefCOCO, RefCOCO+ or
# RefCOCOg holds out. The schedule is MMDetection's "1x", for 16 photos a step.
_base_ = ["../_base_/runtime.py", "../_base_/coco.py", "../_base_/faster_rcnn_c4.py"]

_imagenet = dict(type="Pretrained", checkpoint="open-mmlab://detectron2/resnet101_caffe")
model = _base_.pop("detector")
model.backbone.update(depth=101, init_cfg=_imagenet)
model.roi_head.shared_head.update(depth=101, init_cfg=_imagenet)

train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(1000, 600), keep_ratio=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
auto_scale_lr = dict(enable=True, base_batch_size=16)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=500),
    dict(type="MultiStepLR", milestones=[8, 11], gamma=0.1),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=12)

# Trains a small Faster R-CNN on generated scenes, and then MutAtt on it, in minutes on a CPU.
_base_ = ["../_base_/runtime.py", "../_base_/scenes.py", "../_base_/faster_rcnn_c4.py"]

runner_type = "DetectorFirstRunner"

_resnet = dict(depth=18, style="pytorch", norm_cfg=dict(requires_grad=True), norm_eval=False)
model = dict(
    type="MutAtt",
    frame=dict(size=128),
    detector=_base_.pop("detector"),
    text_encoder=dict(
        type="BiLSTMEncoder", embedding_channels=64, word_channels=64, hidden_channels=32
    ),
    head=dict(
        type="MutAttRoIHead",
        channels=96,
        dropout=0.0,
        negatives=2,
        same_category=0.4,
        attribute_weight=0.1,
    ),
)
model["detector"].merge(
    dict(
        data_preprocessor=dict(std=[64.0, 64.0, 64.0]),
        backbone=dict(base_channels=16, strides=[1, 2, 1], frozen_stages=-1, **_resnet),
        rpn_head=dict(
            in_channels=64,
            feat_channels=32,
            anchor_generator=dict(scales=[2, 3.5], ratios=[1.0], strides=[8]),
        ),
        roi_head=dict(
            bbox_roi_extractor=dict(
                roi_layer=dict(output_size=4, sampling_ratio=2),
                out_channels=64,
                featmap_strides=[8],
            ),
            shared_head=dict(stage=1, **_resnet),
            bbox_head=dict(roi_feat_size=2, in_channels=128, reg_class_agnostic=True),
        ),
        train_cfg=dict(
            rpn=dict(assigner=dict(pos_iou_thr=0.5), sampler=dict(num=64)),
            rpn_proposal=dict(nms_pre=100, max_per_img=40),
            rcnn=dict(sampler=dict(num=20, pos_fraction=0.6)),
        ),
        test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=30)),
    )
)

train_dataloader = dict(batch_size=8)
auto_scale_lr = dict(enable=False, base_batch_size=8)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.01, fused=True),
    clip_grad=dict(max_norm=5),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=0.3),
    dict(type="CosineAnnealingLR", begin=4, end=12, eta_min_ratio=0.01),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=12, val_interval=4)

# How the detector's run, which comes first, differs from the above.
detector_training = dict(
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.02, end=0.1),
        dict(type="CosineAnnealingLR", begin=0.5, end=2, eta_min_ratio=0.01),
    ],
    train_cfg=dict(max_epochs=2),
)

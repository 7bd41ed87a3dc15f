# MutAtt for a CPU and about a thousand small photos, on ImageNet features and 4x4 cells a region.
# Its detector is not trained: test it with --candidates gt or a detections file.
_base_ = ["./mutatt_r101_refcoco.py"]

_resnet = dict(depth=50, style="pytorch", init_cfg=None)
model = dict(
    frame=dict(size=256, longest=384),
    pretrained="timm/resnet50.a1_in1k",
    detector=dict(
        data_preprocessor=dict(
            mean=[123.675, 116.28, 103.53],
            std=[58.395, 57.12, 57.375],
            bgr_to_rgb=True,
            pad_size_divisor=1,
        ),
        backbone=_resnet,
        roi_head=dict(
            bbox_roi_extractor=dict(roi_layer=dict(output_size=8)),
            shared_head=_resnet,
            bbox_head=dict(roi_feat_size=4),
        ),
    ),
    text_encoder=dict(
        embedding_channels=128, word_channels=128, hidden_channels=64, dropout=0.25, min_count=2
    ),
    head=dict(channels=128, negatives=4, same_category=0.5, margin=0.2),
    cache_gigabytes=20,
)
init_model = None

train_dataloader = dict(batch_size=8, num_workers=0, dataset=dict(frame=model["frame"]))
val_dataloader = test_dataloader = dict(dataset=dict(frame=model["frame"]))
auto_scale_lr = dict(base_batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=1e-3, fused=True))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.3),
    dict(type="CosineAnnealingLR", begin=2, end=8, eta_min_ratio=0.02),
]
train_cfg = dict(max_epochs=8, val_interval=8)

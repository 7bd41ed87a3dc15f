# MutAtt as published. Train faster_rcnn_r101_c4_coco first, or name another detector with --init.
_base_ = ["../_base_/runtime.py", "../_base_/expressions.py", "../_base_/faster_rcnn_c4.py"]

model = dict(
    type="MutAtt",
    frame=dict(size=600, longest=1000),
    detector=_base_.pop("detector"),
    # The authors' word vectors start from GloVe: set `pretrained` to its 300-column text file.
    text_encoder=dict(
        type="BiLSTMEncoder",
        embedding_channels=512,
        word_channels=512,
        hidden_channels=512,
        dropout=0.5,
        relu=True,
        min_count=5,
        pretrained=None,
    ),
    head=dict(type="MutAttRoIHead", channels=512, margin=0.1, negatives=1, same_category=0.3),
    cache_gigabytes=64,  # RefCOCO's regions take 59.
)
# The ImageNet weights are fetched only with --init none; a detector replaces them.
_imagenet = dict(type="Pretrained", checkpoint="open-mmlab://detectron2/resnet101_caffe")
model["detector"].backbone.update(depth=101, init_cfg=_imagenet)
model["detector"].roi_head.shared_head.update(depth=101, init_cfg=_imagenet)
init_model = "work_dirs/faster_rcnn_r101_c4_coco"

train_dataloader = dict(batch_size=15, dataset=dict(frame=model["frame"]))
val_dataloader = test_dataloader = dict(dataset=dict(frame=model["frame"]))
auto_scale_lr = dict(enable=False, base_batch_size=15)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="Adam", lr=4e-4, betas=(0.8, 0.999)),
    clip_grad=dict(type="value", clip_value=0.1),
)
# An epoch is 1,133 steps. The rate is flat for 8,000, then falls tenfold every 8,000, to 30,000.
param_scheduler = [dict(type="ExponentialLR", begin=7, gamma=0.1 ** (1 / 7))]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=27, val_interval=3)

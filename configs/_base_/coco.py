# COCO 2017 without any photo that RefCOCO, RefCOCO+ or RefCOCOg holds out. A config adds its
# own batch size and pipeline.
train_dataloader = dict(
    num_workers=4,
    pin_memory=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="CocoWithoutHeldOut",
        refer_root="data/refer",
        data_root="data/coco",
        ann_file="annotations/instances_train2017.json",
        data_prefix=dict(img="train2017"),
        filter_cfg=dict(filter_empty_gt=True, min_size=32),
    ),
)

# Not in the paper: another timm trunk, a transformers text encoder, flips and random input size.
_base_ = ["./rccf_dla34_refcoco.py"]

model = dict(
    data_preprocessor=dict(type="RandomInputSize", scale=(0.625, 1.25)),
    backbone=dict(name="resnet50", pretrained="timm/resnet50.a1_in1k"),
    text_encoder=dict(
        _delete_=True, type="TransformerEncoder", pretrained="google-bert/bert-base-uncased"
    ),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="FlipPhoto"),
            dict(type="ShiftAndScale"),
            dict(type="PackExpressions"),
        ]
    ),
)
# A pretrained transformer forgets what it knows at the rate that suits the rest.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(text_encoder=dict(lr_mult=0.04))))

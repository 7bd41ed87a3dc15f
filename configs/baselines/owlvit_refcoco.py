# Plain OWL-ViT B/32, asked for the whole sentence. Test it with no checkpoint.
_base_ = ["../_base_/expressions.py", "../_base_/runtime.py"]

model = dict(
    type="OwlViTBaseline",
    pretrained="google/owlvit-base-patch32",
    frame=dict(size=768, stretch=True),
)
train_dataloader = None
val_dataloader = dict(dataset=dict(frame=model["frame"]))
test_dataloader = dict(
    dataset=dict(
        frame=model["frame"],
        pipeline=[
            dict(type="LoadPhoto"),
            # As transformers' own processor resizes.
            dict(type="Resize", scale=(768, 768), interpolation="bicubic", backend="pillow"),
            dict(type="FitPhoto"),
            dict(type="PackExpressions"),
        ],
    )
)

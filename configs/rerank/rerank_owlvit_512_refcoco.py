# The design of version 0.1.0's ready-made model, for the checkpoints and models made from it:
# 64 proposals by COCO's names at 512 pixels, and one object a text.
_base_ = ["./rerank_owlvit_refcoco.py"]

del _base_.model.text_encoder["known_words"]
model = dict(
    frame=dict(size=512),
    stage=dict(type="OwlStage", pool=64),
    head=dict(counts=False, weighs_prior=False),
    generator=None,
    shortlist=32,
)
init_model = None

val_dataloader = test_dataloader = train_dataloader = dict(dataset=dict(frame=model["frame"]))

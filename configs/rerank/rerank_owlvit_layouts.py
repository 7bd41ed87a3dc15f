# Teaches the head position words and names from annotated boxes alone. It reads no photo.
# Its model is only a start for rerank_owlvit_refcoco (--init).
_base_ = ["./rerank_owlvit_refcoco.py", "../_base_/layouts.py"]

_base_.merge(_base_.pop("layouts"))
model = dict(
    text_encoder=dict(phrases=False),
    stage=dict(imagines=True, pool=12),
    head=dict(dropout=0.05, appearance_dropout=0.05, word_dropout=0.0, refines=False),
    generator=dict(
        kinds=dict(position=0.6, relation=0.6, other=0.6, every=0.5, both=2.5, missing_detail=0)
    ),
)

optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.03),
    dict(type="CosineAnnealingLR", begin=0.4, end=1, eta_min_ratio=0.02),
]
train_cfg = dict(max_epochs=1)

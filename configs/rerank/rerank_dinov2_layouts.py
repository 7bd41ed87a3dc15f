# Teaches the DINOv2 model its words from annotated boxes alone. It reads no photo.
# Its model is only a start for rerank_dinov2_refcoco (--init).
_base_ = ["./rerank_dinov2_refcoco.py", "../_base_/layouts.py"]

_base_.merge(_base_.pop("layouts"))
model = dict(
    text_encoder=dict(dropout=0.05, min_count=5),
    stage=dict(imagines=True, pool=12),
    head=dict(dropout=0.05, appearance_dropout=0.05, word_dropout=0.0),
)

optim_wrapper = dict(optimizer=dict(lr=3e-3, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.03),
    dict(type="CosineAnnealingLR", begin=1, end=3, eta_min_ratio=0.02),
]
train_cfg = dict(max_epochs=3)

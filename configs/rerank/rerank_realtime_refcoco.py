# For real time on a CPU: the ready-made model's design on a small frame. With --data, it is
# fine-tuned. docs/ready-made.md has the commands that make it from nothing.
_base_ = ["./rerank_owlvit_refcoco.py"]

model = dict(frame=dict(size=256), shortlist=16)
init_model = "realtime"

val_dataloader = test_dataloader = train_dataloader = dict(dataset=dict(frame=model["frame"]))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.4),
    dict(type="CosineAnnealingLR", begin=0.4, end=5, eta_min_ratio=0.02),
]
train_cfg = dict(max_epochs=5, val_interval=5)

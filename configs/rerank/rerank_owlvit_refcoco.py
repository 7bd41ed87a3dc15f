# The ready-made model: a re-ranking head on frozen OWL-ViT. With --data, it is fine-tuned.
# docs/ready-made.md has the commands that make it from nothing.
_base_ = ["../_base_/runtime.py", "../_base_/expressions.py"]

model = dict(
    type="Reranker",
    frame=dict(size=768, stretch=True),
    text_encoder=dict(
        type="OwlTextEncoder", pretrained="google/owlvit-base-patch32", known_words=[]
    ),
    stage=dict(type="OwlCellStage"),
    head=dict(
        type="RerankHead",
        channels=128,
        layers=2,
        dropout=0.15,
        appearance_dropout=0.4,
        word_dropout=0.15,
        refines=True,
        counts=True,
        weighs_prior=True,
    ),
    generator=dict(
        type="ExpressionGenerator",
        kinds=dict(
            phrase=5.0,
            name=1.2,
            position=0.3,
            size=0.1,
            relation=0.3,
            subject=0.7,
            part=0.6,
            owner=0.4,
            colour=0.3,
            not_colour=0.8,
            other=0.4,
            every=0.3,
            outer_two=0.1,
            both=1.0,
            missing_thing=0.6,
            missing_category=0.4,
            missing_colour=0.5,
            missing_detail=0.6,
            gibberish=0.1,
        ),
    ),
    shortlist=24,
    calibration_share=0.05,
)
init_model = "ready-made"
default_hooks = dict(blend=dict(calibrates_below=100))

data = loader_data = dict(sets=("refcoco", "refcoco+", "refcocog"))
_dataset = dict(**loader_data, frame=model["frame"])
val_dataloader = test_dataloader = dict(dataset=_dataset)
_steps = ["LoadPhoto", "FlipPhoto", "FitPhoto", "PackExpressions"]
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(**_dataset, pipeline=[dict(type=step) for step in _steps]),
)
auto_scale_lr = dict(enable=False, base_batch_size=8)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=8e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(calibration=dict(lr_mult=10, decay_mult=0))),
    clip_grad=dict(max_norm=2),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=0.4),
    dict(type="CosineAnnealingLR", begin=0.4, end=8, eta_min_ratio=0.02),
]
train_cfg = dict(type="ResumableTrainLoop", max_epochs=8, val_interval=4)

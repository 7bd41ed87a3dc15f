# ruff: noqa: C408
_base_ = ["../../../configs/rerank/rerank_owlvit_512_refcoco.py"]

_sizes = dict(hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1)
model = dict(
    frame=dict(size=32),
    text_encoder=dict(
        pretrained=None,
        revision=None,
        architecture=dict(
            text_config=dict(**_sizes, vocab_size=20, bos_token_id=0, eos_token_id=1),
            vision_config=dict(**_sizes, image_size=32, patch_size=8),
            projection_dim=4,
        ),
    ),
    stage=dict(pool=8, names=["cup", "plate"]),
    head=dict(channels=4, layers=1, heads=1),
    shortlist=8,
)
init_model = None
optim_wrapper = dict(optimizer=dict(lr=2e-2))
param_scheduler = []
train_cfg = dict(max_epochs=60, val_interval=60)
default_hooks = dict(checkpoint=dict(interval=59))

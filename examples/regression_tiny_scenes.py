# The model in regression_head.py on a narrow ResNet-18, with the small RCCF's data and schedule.
_base_ = ["../configs/rccf/rccf_tiny_scenes.py"]

custom_imports = dict(imports=["mmref.plugin", "regression_head"])
model = dict(
    _delete_=True,
    type="BoxRegressor",
    frame=dict(size=128),
    backbone=dict(
        type="ResNet",
        depth=18,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        norm_eval=False,
    ),
    text_encoder=dict(
        type="BiLSTMEncoder", embedding_channels=32, word_channels=32, hidden_channels=32
    ),
)

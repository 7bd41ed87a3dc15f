# MMDetection's MM Grounding DINO with Swin-T. Test it with one of MMDetection's checkpoints.
_base_ = ["../_base_/expressions.py", "../_base_/runtime.py"]

# The architecture of MMDetection's mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py.
_attention = dict(embed_dims=256, num_heads=8)
_feedforward = dict(embed_dims=256, feedforward_channels=2048)
model = dict(
    type="GroundingDINOBaseline",
    frame=dict(size=800, longest=1333),
    pretrained="google-bert/bert-base-uncased",
    num_queries=900,
    with_box_refine=True,
    as_two_stage=True,
    language_model=dict(
        type="BertModel",
        use_sub_sentence_represent=True,
        special_tokens_list=["[CLS]", "[SEP]", ".", "?"],
    ),
    backbone=dict(type="SwinTransformer", out_indices=(1, 2, 3)),
    neck=dict(
        type="ChannelMapper",
        in_channels=[192, 384, 768],
        out_channels=256,
        kernel_size=1,
        bias=True,
        act_cfg=None,
        norm_cfg=dict(type="GN", num_groups=32),
        num_outs=4,
    ),
    encoder=dict(
        num_layers=6,
        layer_cfg=dict(self_attn_cfg=dict(embed_dims=256, num_levels=4), ffn_cfg=_feedforward),
        text_layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=256, num_heads=4),
            ffn_cfg=dict(embed_dims=256, feedforward_channels=1024),
        ),
        fusion_layer_cfg=dict(v_dim=256, l_dim=256, embed_dim=1024, num_heads=4),
    ),
    decoder=dict(
        num_layers=6,
        return_intermediate=True,
        layer_cfg=dict(
            self_attn_cfg=_attention,
            cross_attn_text_cfg=_attention,
            cross_attn_cfg=_attention,
            ffn_cfg=_feedforward,
        ),
        post_norm_cfg=None,
    ),
    positional_encoding=dict(num_feats=128, normalize=True, temperature=20),
    bbox_head=dict(
        type="GroundingDINOHead",
        num_classes=256,
        contrastive_cfg=dict(max_text_len=256, log_scale="auto", bias=True),
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
    ),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=100)),
    test_cfg=dict(max_per_img=1),
)
train_dataloader = None
val_dataloader = test_dataloader = dict(dataset=dict(frame=model["frame"]))

# Training on annotated boxes alone, with no photo and no validation. Two bases may not set the
# same key, so a config takes these changes from `layouts`.
layouts = dict(
    data=dict(check_photos=False),
    loader_data=dict(check_photos=False),
    train_dataloader=dict(
        dataset=dict(
            check_photos=False, pipeline=[dict(type="PlaceLayout"), dict(type="PackExpressions")]
        )
    ),
    val_dataloader=None,
    val_evaluator=None,
    val_cfg=None,
    init_model=None,
)

# Pretrains Hourglass-104 as a CenterNet detector, without held-out photos.
_base_ = ["./centernet_dla34_coco.py"]

model = dict(
    backbone=dict(_delete_=True, type="HourglassTrunk"), neck=None, bbox_head=dict(in_channels=256)
)
train_dataloader = dict(batch_size=4)

# RCCF on RefCOCOg. It has 3.7 expressions a photo, so 128 of them are 35 photos.
_base_ = ["./rccf_dla34_refcoco.py"]

data = dict(sets=["refcocog"], scheme="umd")
train_dataloader = dict(batch_size=35)
auto_scale_lr = dict(base_batch_size=35)

# RCCF on RefCOCOg. It has 3.7 expressions a photo, so 128 of them are 35 photos.
_base_ = ["./rccf_dla34_refcoco.py"]

data = loader_data = dict(sets=("refcocog",), scheme="umd")
val_dataloader = test_dataloader = dict(dataset=loader_data)
train_dataloader = dict(batch_size=35, dataset=loader_data)
auto_scale_lr = dict(base_batch_size=35)

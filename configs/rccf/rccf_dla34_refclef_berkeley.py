# RCCF on RefCLEF (Table 2). It has 6.5 expressions a photo, so 128 of them are 20 photos.
_base_ = ["./rccf_dla34_refcoco.py"]

data = loader_data = dict(sets=("refclef",), scheme="berkeley")
val_dataloader = test_dataloader = dict(dataset=loader_data)
train_dataloader = dict(batch_size=20, dataset=loader_data)
auto_scale_lr = dict(base_batch_size=20)

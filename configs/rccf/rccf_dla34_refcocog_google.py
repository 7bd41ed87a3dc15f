# RCCF on RefCOCOg's first split, which has no test part and shares photos between the others.
_base_ = ["./rccf_dla34_refcocog_umd.py"]

data = loader_data = dict(scheme="google")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=loader_data)

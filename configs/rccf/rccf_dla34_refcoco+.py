# RCCF on RefCOCO+.
_base_ = ["./rccf_dla34_refcoco.py"]

data = loader_data = dict(sets=("refcoco+",))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=loader_data)

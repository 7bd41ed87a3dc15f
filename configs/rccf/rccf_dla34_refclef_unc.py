# RCCF on RefCLEF, with the UNC splits.
_base_ = ["./rccf_dla34_refclef_berkeley.py"]

data = loader_data = dict(scheme="unc")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=loader_data)

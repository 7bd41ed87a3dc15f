# MutAtt on RefCOCOg.
_base_ = ["./mutatt_r101_refcoco.py"]

data = loader_data = dict(sets=("refcocog",), scheme="umd")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=loader_data)
# The same steps as on RefCOCO, in longer epochs.
param_scheduler = [dict(type="ExponentialLR", begin=5.5, gamma=0.1 ** (1 / 5.5))]
train_cfg = dict(max_epochs=21)

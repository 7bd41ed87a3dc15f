# MutAtt on RefCOCO+.
_base_ = ["./mutatt_r101_refcoco.py"]

data = dict(sets=["refcoco+"])

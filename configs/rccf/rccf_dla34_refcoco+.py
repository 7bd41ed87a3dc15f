# RCCF on RefCOCO+.
_base_ = ["./rccf_dla34_refcoco.py"]

data = dict(sets=["refcoco+"])

# RCCF on RefCOCOg's first split, which has no test part and shares photos between the others.
_base_ = ["./rccf_dla34_refcocog_umd.py"]

data = dict(scheme="google")

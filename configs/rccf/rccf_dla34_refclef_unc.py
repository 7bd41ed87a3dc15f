# RCCF on RefCLEF, with the UNC splits.
_base_ = ["./rccf_dla34_refclef_berkeley.py"]

data = dict(scheme="unc")

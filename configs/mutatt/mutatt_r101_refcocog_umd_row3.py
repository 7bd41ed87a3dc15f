# Row 3 of the paper's Table 2: guidance both ways in the subject module.
_base_ = ["./mutatt_r101_refcocog_umd.py"]

model = dict(head=dict(visual_guided=["subject"], language_guided=["subject"]))

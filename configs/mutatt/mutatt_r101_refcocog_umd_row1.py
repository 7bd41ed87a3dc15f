# Row 1 of the paper's Table 2: no guidance.
_base_ = ["./mutatt_r101_refcocog_umd.py"]

model = dict(head=dict(visual_guided=[], language_guided=[]))

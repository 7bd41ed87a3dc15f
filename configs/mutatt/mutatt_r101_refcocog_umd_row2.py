# Row 2 of the paper's Table 2: the subject guides the words.
_base_ = ["./mutatt_r101_refcocog_umd.py"]

model = dict(head=dict(visual_guided=["subject"], language_guided=[]))

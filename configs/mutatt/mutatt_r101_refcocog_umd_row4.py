# Row 4 of the paper's Table 2: guidance both ways in the subject and location modules.
_base_ = ["./mutatt_r101_refcocog_umd.py"]

_guided = ["subject", "location"]
model = dict(head=dict(visual_guided=_guided, language_guided=_guided))

# Row 5 of the paper's Table 2: guidance both ways in all three modules.
_base_ = ["./mutatt_r101_refcocog_umd.py"]

_guided = ["subject", "location", "relation"]
model = dict(head=dict(visual_guided=_guided, language_guided=_guided))

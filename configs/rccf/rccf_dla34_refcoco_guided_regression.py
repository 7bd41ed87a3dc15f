# Table 4, row 6.
_base_ = ["./rccf_dla34_refcoco_coco_start.py"]

model = dict(head=dict(language_guided=True))

# Table 4, row 5.
_base_ = ["./rccf_dla34_refcoco_coco_start.py"]

model = dict(neck=dict(levels=1))

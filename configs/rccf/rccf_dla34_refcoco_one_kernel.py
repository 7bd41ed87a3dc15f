# Table 4, row 4.
_base_ = ["./rccf_dla34_refcoco_coco_start.py"]

model = dict(head=dict(shared_kernel=True))

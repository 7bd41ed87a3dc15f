# Table 4, row 3.
_base_ = ["./rccf_dla34_refcoco_coco_start.py"]

model = dict(head=dict(kernel_size=3))

# Table 4, row 10, the headline: the trunk and neck start from `mmref train centernet_dla34_coco`.
_base_ = ["./rccf_dla34_refcoco.py"]

init_model = "work_dirs/centernet_dla34_coco"

# Table 4, row 9: one level. The trunk starts from `mmref train centernet_hourglass104_coco`.
_base_ = ["./rccf_dla34_refcoco.py"]

model = dict(backbone=dict(_delete_=True, type="HourglassTrunk"), neck=None)
init_model = "work_dirs/centernet_hourglass104_coco"

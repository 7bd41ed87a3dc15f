# MutAtt on MMDetection's public ResNet-50 C4 detector. Download it into checkpoints/ from
# https://download.openmmlab.com/mmdetection/v2.0/faster_rcnn/faster_rcnn_r50_caffe_c4_1x_coco/
# It was trained on all of COCO, the test photos included, so results carry a mark that says so.
_base_ = ["./mutatt_r101_refcoco.py"]

_resnet = dict(depth=50, init_cfg=dict(checkpoint="open-mmlab://detectron2/resnet50_caffe"))
model = dict(
    detector=dict(backbone=_resnet, roi_head=dict(shared_head=_resnet)),
    saw_test_photos=True,
)
init_model = "checkpoints/faster_rcnn_r50_caffe_c4_1x_coco_20220316_150152-3f885b85.pth"

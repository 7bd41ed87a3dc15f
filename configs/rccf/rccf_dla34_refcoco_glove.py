# Table 4, row 8.
_base_ = ["./rccf_dla34_refcoco_coco_start.py"]

model = dict(text_encoder=dict(embedding_channels=300, pretrained="data/glove.840B.300d.txt"))

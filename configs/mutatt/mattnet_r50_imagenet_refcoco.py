# The MAttNet baseline: the phrase guides the subject's attention, and nothing else is guided.
_base_ = ["./mutatt_r50_imagenet_refcoco.py"]

model = dict(head=dict(visual_guided=[], language_guided=["subject"]))

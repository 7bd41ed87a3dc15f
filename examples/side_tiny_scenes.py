# The small RCCF, with the head in side_head.py.
_base_ = ["../configs/rccf/rccf_tiny_scenes.py"]

custom_imports = dict(imports=["mmref.plugin", "side_head"])
model = dict(head=dict(type="SideHead"))

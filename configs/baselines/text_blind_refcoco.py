# The largest object that OWL-ViT detects, whatever the text. Test it with no checkpoint.
_base_ = ["owlvit_refcoco.py"]

model = dict(type="LargestObjectBaseline")

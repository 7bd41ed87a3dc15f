# The small re-ranking model on scenes whose texts may mean no shape, or several.
_base_ = ["./rerank_tiny_scenes.py"]

data = loader_data = dict(sets_of_objects=True)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data)

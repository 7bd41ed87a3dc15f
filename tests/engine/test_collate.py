import numpy as np
import torch
from mmengine.structures import InstanceData

from mmref.datasets.loader.collate import pack, unpack


def test_a_batch_comes_out_as_it_went_in():
    tensors = [
        torch.arange(7, dtype=torch.uint8),
        torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1),
        torch.arange(6.0).view(2, 3).T,
        torch.zeros(0, 4),
        torch.tensor(3),
        torch.ones(3, dtype=torch.bfloat16),
    ]
    table = InstanceData(texts=["a", "b"], targets=torch.tensor([1, 0]))
    packed = pack([tensors, table, np.arange(5), ValueError("why")])
    again, table, array, error = unpack(packed)
    torch.testing.assert_close(again, tensors, atol=0, rtol=0)
    assert (table.texts, table.targets.tolist()) == (["a", "b"], [1, 0])
    assert (array.tolist(), str(error)) == ([0, 1, 2, 3, 4], "why")
    assert again[0].data_ptr() == packed.block.data_ptr()

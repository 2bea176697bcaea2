"""Trains a torch-style module with RoPE and MoE under msadapter 0.1.0, and prints what happened as JSON."""

import json

import mindspore as ms
import numpy as np

import ms_ops.adapters.msadapter as torch_npu

torch_npu.patch_for_0_1_0()
import msadapter.pytorch as torch  # noqa: E402

from .torch_style_model import WIDTH, data, forward  # noqa: E402


class Model(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.project, self.expert = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.project.weight.data, self.expert.weight.data = first, second

    def forward(self, *inputs):
        return forward(torch_npu, self.project, self.expert, *inputs)


ms.set_device("CPU")
weights, inputs = ([torch.tensor(each) for each in arrays] for arrays in data())
model = Model(*weights)
optimizer = ms.nn.SGD(model.trainable_params(), 0.05)
losses = []
for _ in range(10):
    loss, gradients = ms.value_and_grad(lambda: model(*inputs), None, optimizer.parameters)()
    optimizer(gradients)
    losses.append(float(loss))

ones = torch.ones(4, 1, 2)
permuted = torch_npu.npu_moe_token_permute(torch.ones(2, 2), torch.tensor(np.array([1, 0], np.int32)))
compressed = torch_npu.npu_nsa_compress(ones, torch.nn.Parameter(torch.ones(2, 1)), 2, 2, actual_seq_len=[4])
results = [torch_npu.npu_rotary_mul(ones, ones, ones), *permuted, torch_npu.npu_moe_token_unpermute(*permuted)]
plain = ms.Parameter(ms.Tensor(np.ones((1, 1, 2), np.float32)))
report = {
    "losses": losses,
    "are_its_tensors": [type(each) is torch.Tensor for each in (*results, compressed)],
    "compressed": compressed.numpy().tolist(),
    "plain_stays_plain": type(torch_npu.npu_rotary_mul(plain, plain, plain)) is ms.Tensor,
}
print(json.dumps(report))

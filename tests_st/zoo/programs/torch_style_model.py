"""A model that runs unchanged on PyTorch and on msadapter."""

import numpy as np

TOKENS, WIDTH = 6, 8


def data():
    """Two weights, and the inputs of `forward`."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    angles, experts = normal(TOKENS, 1, WIDTH // 2), random.integers(0, 4, (TOKENS, 2), np.int32)
    inputs = (normal(TOKENS, WIDTH), np.cos(angles), np.sin(angles), experts, normal(TOKENS, 2), normal(2 * TOKENS, 1))
    return (normal(WIDTH, WIDTH) / 3, normal(WIDTH, WIDTH) / 3), inputs


def forward(torch_npu, project, expert, x, cos, sin, experts, probs, row_scales):
    rotated = torch_npu.npu_rotary_mul(project(x).view(TOKENS, 2, -1), cos, sin, rotary_mode="interleave")
    rows, order = torch_npu.npu_moe_token_permute(rotated.view(rotated.size(0), -1), experts)
    mixed = torch_npu.npu_moe_token_unpermute(expert(rows) * row_scales, order, probs=probs)
    return ((mixed - x) ** 2).mean()

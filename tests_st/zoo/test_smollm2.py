"""A real checkpoint in mindformers' Llama on ms_ops, against transformers."""

import json

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from examples import generate_smollm2 as example

LAYERS = 30


@pytest.fixture(autouse=True)
def eager():
    import mindformers

    if not mindformers.core.context.is_legacy_model():
        mindformers.core.context.set_context(use_legacy=True)
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.fixture(scope="module")
def folder():
    return example.checkpoint_folder(example.DEFAULT_MODEL)


def test_logits_match_transformers_and_the_wrong_pairing_does_not(folder, adapter, launches):
    import torch
    import transformers

    tokens = example.encode(transformers.AutoTokenizer.from_pretrained(folder), "Why do sunflowers turn?")
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()

    adapter.enable()
    model = example.load_llama(folder, len(tokens) + 3)
    assert np.abs(example.logits(model, tokens) - expected).max() < 1e-3
    assert launches() == {"rope": 2 * LAYERS}

    for layer in model.model.layers:
        layer.attention.apply_rotary_emb.rope = ms_ops.nn.RotaryPositionEmbedding("interleave")
    assert np.abs(example.logits(model, tokens) - expected).max() > 1


def test_the_example_answers_from_a_folder(folder, adapter, launches, capsys):
    example.main(["What is the capital of France?", "--model", str(folder), "--max-new-tokens", "2"])
    assert capsys.readouterr().out.splitlines()[-1] == "The capital"
    assert launches() == {"rope": 2 * 2 * LAYERS}


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"model_type": "qwen2"}, "model_type must be 'llama'"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "rope_type must be 'default'"),
        ({"attention_bias": True}, "attention_bias must be False"),
        ({"max_position_embeddings": 4}, "the limit is 4"),
        ({"num_hidden_layers": 1}, "safetensors file holds the weight"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, cause, folder, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        example.load_llama(tmp_path, 8)


def test_an_empty_folder_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        example.main(["--model", str(tmp_path)])
    assert "has no config.json" in capsys.readouterr().err

"""Loads SmolLM2, or another Llama checkpoint, into mindformers with ms_ops enabled, and answers a prompt on the CPU."""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from mindspore.nn.utils import no_init_parameters
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoTokenizer

import ms_ops.adapters.mindformers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def checkpoint_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    # File by file, as transformers does, because not every mirror of the hub can list a repository.
    folder, index = Path(hf_hub_download(model, "config.json")).parent, "model.safetensors.index.json"
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", index):
        with contextlib.suppress(EntryNotFoundError):  # which of these a model has differs
            hf_hub_download(model, name)
    is_sharded = (folder / index).exists()
    weights = json.loads((folder / index).read_bytes())["weight_map"].values() if is_sharded else ["model.safetensors"]
    for name in set(weights):
        hf_hub_download(model, name)
    return folder


def read_config(folder: Path) -> Any:
    """Refuses whatever would load and then compute something else."""
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder} has no config.json")
    config = AutoConfig.from_pretrained(folder)
    if config.model_type != "llama":
        raise ValueError(f"{folder}: model_type must be 'llama', got {config.model_type!r}")
    for name, found, supported in (
        ("rope_type", config.rope_parameters["rope_type"], "default"),
        ("hidden_act", config.hidden_act, "silu"),
        ("head_dim", config.head_dim, config.hidden_size // config.num_attention_heads),
        ("attention_bias", config.attention_bias, False),
        ("mlp_bias", config.mlp_bias, False),
    ):
        if found != supported:
            raise ValueError(f"{folder}: {name} must be {supported!r}, got {found!r}")
    return config


def load_llama(folder: Path, length: int) -> Any:
    """mindformers' Llama in float32, for inputs of `length` tokens."""
    from mindformers import LlamaConfig, LlamaForCausalLM  # slow, so `--help` does without

    config = read_config(folder)
    if length > config.max_position_embeddings:
        raise ValueError(f"prompt and answer take {length} tokens, but the limit is {config.max_position_embeddings}")
    settings = LlamaConfig(
        seq_length=length,
        vocab_size=config.vocab_size,
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        n_kv_heads=config.num_key_value_heads,
        theta=config.rope_parameters["rope_theta"],
        rms_norm_eps=config.rms_norm_eps,
        pad_token_id=-1,  # mindformers hides this token from attention, and SmolLM2's also ends each chat turn
        compute_dtype="float32",
        param_init_type="float32",
        fused_rms_norm=False,  # Ascend only
    )
    with no_init_parameters():
        model = LlamaForCausalLM(settings)
    weights: dict[str, np.ndarray] = {}
    for file in folder.glob("model*.safetensors"):
        weights |= {model.convert_name(name): value for name, value in load_file(file).items()}
    if config.tie_word_embeddings and (table := weights.get("model.tok_embeddings.embedding_weight")) is not None:
        weights["lm_head.weight"] = table
    for parameter in model.get_parameters():
        if parameter.name not in weights:
            raise ValueError(f"{folder}: no model*.safetensors file holds the weight for {parameter.name}")
        parameter.set_data(ms.Tensor(weights[parameter.name].astype(np.float32)))
    return model.set_train(False)


def logits(model: Any, tokens: Sequence[int]) -> np.ndarray:
    """A row per token. Attention is causal, so the padding changes none of them."""
    padded = np.zeros((1, model.config.seq_length), np.int32)
    padded[0, : len(tokens)] = tokens
    return model(ms.Tensor(padded))[0].asnumpy().reshape(padded.size, -1)[: len(tokens)]


def generate(model: Any, prompt: Sequence[int], stop: int) -> Iterator[int]:
    """Greedy, and without a key-value cache: mindformers' own needs Ascend."""
    tokens = list(prompt)
    while len(tokens) < model.config.seq_length and (token := int(logits(model, tokens)[-1].argmax())) != stop:
        tokens.append(token)
        yield token


def encode(tokenizer: Any, prompt: str) -> list[int]:
    if not tokenizer.chat_template:
        return tokenizer.encode(prompt)
    return tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True).input_ids


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    options = parser.parse_args(arguments)
    if options.max_new_tokens < 1 or not options.prompt:
        parser.error("the prompt must not be empty, and --max-new-tokens must be at least 1")

    try:
        folder = checkpoint_folder(options.model)
        read_config(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        prompt = encode(tokenizer, options.prompt)
        ms_ops.adapters.mindformers.enable()
        model = load_llama(folder, len(prompt) + options.max_new_tokens)
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot load {options.model}: {error}\n")
    print(tokenizer.decode(list(generate(model, prompt, tokenizer.eos_token_id))))


if __name__ == "__main__":
    logging.disable(logging.INFO)  # mindformers logs pages of settings
    ms.set_device("CPU")
    main()

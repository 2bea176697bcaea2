"""examples/train_moe.py: ms_ops trains as the built-ins do, and bad input is refused in one line."""

import dataclasses
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest

import ms_ops

ROOT = Path(__file__).resolve().parents[1]
SCRIPT, CONFIG = ROOT / "examples" / "train_moe.py", ROOT / "configs" / "train_moe.yaml"
sys.path.insert(0, str(SCRIPT.parent))

from moe_lm import experts, loop, model, operators  # noqa: E402
from moe_lm.config import load_config  # noqa: E402
from moe_lm.data import load_corpus  # noqa: E402
from moe_lm.settings import InputError  # noqa: E402

STEPS, TOLERANCE = 20, 1e-3
PROSE = "Naïve rotations turn pairs of channels.\nExperts take turns.\n" * 20


def run_script(*arguments, cwd, python_options=()):
    command = [sys.executable, *python_options, SCRIPT, *arguments]
    environment = {**os.environ, "PYTHONPATH": str(Path(ms_ops.__file__).parents[1])}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False, timeout=300)


def edited_config(directory, old, new):
    text, count = re.subn(old, new, CONFIG.read_text(), count=1)
    assert count == 1
    path = directory / "config.yaml"
    path.write_text(text)
    return path


@pytest.fixture
def graph_mode():
    before = ms.get_context("mode")
    ms.set_context(mode=ms.GRAPH_MODE)
    yield
    ms.set_context(mode=before)


def losses_with(chosen):
    config = load_config(CONFIG, STEPS)
    corpus = load_corpus(None, config.model.context, config.training.held_out_fraction)
    network = model.Transformer(config.model, config.training.batch, chosen, config.training.seed)
    return np.array(list(loop.train(model.Loss(network), corpus, config.training)))


def test_script_matches_the_builtins_and_a_wrong_rope_does_not(tmp_path, graph_mode):
    config = edited_config(tmp_path, r"length: \d+", "length: 8")
    done = run_script("--config", config, "--steps", str(STEPS), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "on ms_ops" in done.stdout and "Sample:\nThe " in done.stdout
    losses = np.array(re.findall(r"^step .* loss (\S+)", done.stdout, re.MULTILINE), float)
    held_out = float(re.search(r"held-out loss +(\S+)", done.stdout)[1])
    assert len(losses) == STEPS and held_out < losses[0] - 1

    reference = losses_with(operators.REFERENCE)
    np.testing.assert_allclose(losses, reference, rtol=0, atol=TOLERANCE)

    wrong = dataclasses.replace(operators.FUSED, rope=lambda: ms_ops.nn.RotaryPositionEmbedding(mode=1))
    assert np.abs(losses_with(wrong) - reference).max() > TOLERANCE


@pytest.mark.parametrize(
    ("capacity_factor", "chosen"), [(None, operators.FUSED), (0.9, operators.FUSED), (0.9, operators.REFERENCE)]
)
def test_each_token_goes_through_its_own_top_experts_until_they_fill(capacity_factor, chosen, graph_mode):
    sizes = {"hidden": 8, "expert_hidden": 5, "experts": 4, "capacity_factor": capacity_factor}
    config, tokens, random = load_config(CONFIG).model.model_copy(update=sizes), 40, np.random.default_rng(0)
    layer, capacity = experts.RoutedExperts(config, tokens, chosen, random), config.capacity(tokens) or tokens
    x = random.normal(0.5, 1, (tokens, config.hidden)).astype(np.float32)
    router, gate_up, down = (each.asnumpy() for each in (layer.router.weight, layer.gate_up, layer.down))

    probs = np.exp(x @ router) / np.exp(x @ router).sum(1, keepdims=True)
    expected, load = np.zeros_like(x), np.zeros(config.experts, int)
    for token, choice in itertools.product(range(tokens), range(config.top_k)):
        expert = np.argsort(-probs[token])[choice]
        load[expert] += 1
        if load[expert] <= capacity:
            gate, up = np.tensordot(x[token], gate_up[expert], 1)
            expected[token] += probs[token, expert] * (gate / (1 + np.exp(-gate)) * up) @ down[expert]

    assert not capacity_factor or load.min() < capacity < load.max(), "the case must need both fillers and drops"
    np.testing.assert_allclose(layer(ms.Tensor(x))[0].asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["train_moe.yaml", "train_cards.yaml"])
def test_a_config_of_the_first_release_still_trains(name, tmp_path):
    config = ROOT / "tests_st" / "release" / "configs" / name
    done = run_script("--config", config, "--steps", "3", "--single", cwd=tmp_path)
    assert done.returncode == 0 and load_config(config).model.capacity_factor == 1.25, done.stderr
    assert float(re.search(r"held-out loss +(\S+)", done.stdout)[1]) < np.log(256)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers:", "Layer:", "unknown key 'model.Layer'; did you mean 'layers'?"),
        ("sample:", "extra: 1\nsample:", "unknown key 'extra'"),
        ("  seed: 0\n", "", "missing key 'training.seed'"),
        ("  seed: 0\n", "  seed: 0\n  seed: 1\n", "duplicate key 'seed' on line"),
        (r"layers: \d+", "layers: 2.5", "model.layers must be a whole number, got 2.5"),
        (r"layers: \d+", "layers: true", "model.layers must be a whole number, got True"),
        (r"layers: \d+", "layers: 0", "model.layers must be from 1 to"),
        (r"layers: \d+", "layers: [", "invalid YAML"),
        (r"learning_rate: \S+", "learning_rate: 1e-3", "YAML reads that as text"),
        (r"learning_rate: \S+", "learning_rate: .nan", "training.learning_rate must be from"),
        ("capacity_factor: null", "capacity_factor: 0", "model.capacity_factor must be from 0.1 to 256, got 0"),
        (r"heads: \d+", "heads: 7", "must be a multiple of twice model.heads (7)"),
        (r"top_k: \d+", "top_k: 200", "model.top_k (200) must not exceed model.experts"),
        (r'prompt: ".*"', 'prompt: ""', "sample.prompt must not be empty"),
        (r"(?s).*", "", "the file must hold the keys model, training, sample"),
    ],
)
def test_bad_config_is_refused_in_one_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load_config(edited_config(tmp_path, old, new))
    assert "config.yaml" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b" \n", "is empty"), (b"short", "is too short"), (PROSE.encode("utf-16"), "not UTF-8")],
    ids=["missing", "empty", "short", "utf-16"],
)
def test_bad_text_is_refused_before_mindspore_is_imported(tmp_path, content, message):
    if content is not None:
        (tmp_path / "book.txt").write_bytes(content)
    done = run_script("--text", "book.txt", cwd=tmp_path, python_options=("-X", "importtime"))
    [error] = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert done.returncode == 1 and "book.txt" in error and message in error
    assert "moe_lm.data" in done.stderr and " mindspore" not in done.stderr


def test_bad_step_count_is_refused():
    with pytest.raises(InputError, match="--steps must be from 1"):
        load_config(CONFIG, 0)


def test_files_saved_on_windows_read_the_same(tmp_path):
    for name, text in (("config.yaml", CONFIG.read_text()), ("book.txt", PROSE)):
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "config.yaml") == load_config(CONFIG)
    corpus = load_corpus(tmp_path / "book.txt", 64, 0.1)
    assert corpus.train.tobytes() + corpus.held_out.tobytes() == PROSE.strip().encode()


def test_shortest_text_gives_a_held_out_batch_and_the_right_entropy(tmp_path):
    (tmp_path / "book.txt").write_text("aaab" * 25)
    corpus = load_corpus(tmp_path / "book.txt", 9, 0.1)
    assert corpus.held_out_batches(4, 32).shape == (1, 4, 10)
    assert corpus.unigram_entropy() == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))

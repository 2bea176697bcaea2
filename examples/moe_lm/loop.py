"""Training, scoring and sampling."""

import math
import sys
import time
from collections.abc import Iterator

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from .config import Config, TrainingConfig
from .data import VOCABULARY, Corpus
from .model import Loss, Transformer
from .operators import Operators
from .sharding import build

# The first steps are all printed, so that two runs can be compared.
STEPS_SHOWN_SINGLY = 20


class TrainStep(nn.Cell):
    """Updates the weights, and returns the losses from before the update."""

    def __init__(self, loss: Loss, config: TrainingConfig) -> None:
        super().__init__(auto_prefix=False)
        self.loss = loss
        self.optimizer = nn.AdamWeightDecay(loss.trainable_params(), Tensor(learning_rates(config)), beta2=0.99)
        self.loss_and_gradients = ms.value_and_grad(loss, None, self.optimizer.parameters)

    def construct(self, inputs: Tensor, targets: Tensor) -> Tensor:
        losses, gradients = self.loss_and_gradients(inputs, targets)
        self.optimizer(gradients)
        return losses


def learning_rates(config: TrainingConfig) -> np.ndarray:
    """A linear warm-up times a cosine decay to a tenth."""
    step = np.arange(config.steps)
    warmup = np.minimum(1, (step + 1) / (config.warmup_steps + 1))
    decay = 0.55 + 0.45 * np.cos(np.pi * step / config.steps)
    return (config.learning_rate * warmup * decay).astype(np.float32)


def flat_ids(sequences: np.ndarray) -> Tensor:
    return Tensor(sequences.astype(np.int32).ravel())


def train(loss: Loss, corpus: Corpus, config: TrainingConfig) -> Iterator[float]:
    """Take the steps one at a time, and yield the loss of each."""
    step = TrainStep(loss, config).set_train()
    batches = corpus.training_batches(config.batch, config.seed)
    for _ in range(config.steps):
        windows = next(batches)
        yield float(step(flat_ids(windows[:, :-1]), flat_ids(windows[:, 1:])).asnumpy()[0])
    step.set_train(False)


def predict(model: Transformer, sequences: np.ndarray) -> np.ndarray:
    """Next-byte logits, of shape (batch, context, vocabulary)."""
    return model(flat_ids(sequences))[0].asnumpy().reshape(*sequences.shape, VOCABULARY)


def held_out_loss(model: Transformer, corpus: Corpus, config: TrainingConfig) -> float:
    losses = []
    for windows in corpus.held_out_batches(config.batch, config.held_out_batches):
        logits = predict(model, windows[:, :-1])
        logits = logits - logits.max(-1, keepdims=True)
        of_targets = np.take_along_axis(logits, windows[:, 1:, None], -1)[..., 0]
        losses.append(np.mean(np.log(np.exp(logits).sum(-1)) - of_targets))
    return float(np.mean(losses))


def sample(model: Transformer, config: Config) -> str:
    """Continue the prompt in the batch's first row, whose tokens have first claim on a capacity."""
    random = np.random.default_rng(config.training.seed)
    text = list(config.sample.prompt.encode())
    sequences = np.zeros((config.training.batch, config.model.context), np.uint8)
    for _ in range(config.sample.length):
        recent = text[-config.model.context :]
        sequences[0, : len(recent)] = recent
        logits = predict(model, sequences)[0, len(recent) - 1]
        text.append(int(np.argmax(logits / config.sample.temperature + random.gumbel(size=VOCABULARY))))
    decoded = bytes(text).decode(errors="replace")
    # A barely trained model emits control codes, which a terminal would obey.
    return "".join(letter if letter.isprintable() or letter in "\n\t" else "?" for letter in decoded)


def train_with_progress(objective: Loss, corpus: Corpus, config: TrainingConfig) -> tuple[list[float], float]:
    """Return every step's loss, and the seconds taken by all steps but the first, which compiles."""
    losses: list[float] = []
    reported, started, elapsed = 0, 0.0, 0.0
    for step, loss in enumerate(train(objective, corpus, config), 1):
        if not math.isfinite(loss):
            sys.exit(f"error: the loss is {loss} at step {step}; lower training.learning_rate")
        losses.append(loss)
        started = started or time.perf_counter()
        elapsed = time.perf_counter() - started
        if step <= STEPS_SHOWN_SINGLY or step % config.report_every == 0 or step == config.steps:
            print(f"step {step:>5}/{config.steps}  loss {np.mean(losses[reported:]):.5f}  {elapsed:4.0f} s", flush=True)
            reported = step
    return losses, elapsed


def run(config: Config, corpus: Corpus, operators: Operators, on_cards: bool) -> None:
    """Train a new model, and print its progress, its scores and a sample."""
    ms.set_context(mode=ms.GRAPH_MODE)
    training = config.training
    loss = build(config, operators, on_cards)
    model = loss.model
    size = sum(parameter.size for parameter in model.trainable_params())
    print(f"Text: {corpus.name}, {len(corpus.train):,} bytes to train on and {len(corpus.held_out):,} held out")
    if (parallel := config.parallel).cards > 1:
        splits = f"{parallel.data} data x {parallel.tensor} tensor x {parallel.expert} expert"
        print(f"Cards: {splits}{'' if on_cards else ', imitated by one CPU process'}")
        if config.expert_parts < parallel.expert:
            print("The batch does not divide into data x expert parts, so the expert cards repeat each other's work")
    print(f"Model: {size:,} parameters, on {operators.name}. Compiling...", flush=True)

    losses, seconds = train_with_progress(loss, corpus, training)

    last = losses[-math.ceil(len(losses) / 20) :]
    print(f"\nunigram entropy  {corpus.unigram_entropy():.3f} nats per byte")
    print(f"training loss    {np.mean(last):.3f} (last {len(last)} of {len(losses)} steps)")
    print(f"held-out loss    {held_out_loss(model, corpus, training):.3f}")
    if len(losses) > 1:
        print(f"tokens/second    {(len(losses) - 1) * training.batch * config.model.context / seconds:,.0f}")
    print(f"\nSample:\n{sample(model, config)}")

"""Text as bytes, cut into windows of `context` inputs and one more byte for the last target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .settings import InputError, read_text

VOCABULARY = 256


@dataclass(frozen=True)
class Corpus:
    name: str
    train: np.ndarray
    held_out: np.ndarray
    context: int

    def unigram_entropy(self) -> float:
        """The loss, in nats per byte, of a model that knows only how common each byte is."""
        counts = sum(np.histogram(part, VOCABULARY, (0, VOCABULARY))[0] for part in (self.train, self.held_out))
        shares = np.extract(counts, counts) / np.sum(counts)
        return float(np.sum(shares * np.log(1 / shares)))

    def training_batches(self, batch: int, seed: int) -> Iterator[np.ndarray]:
        """Endless batches of random windows."""
        windows = sliding_window_view(self.train, self.context + 1)
        random = np.random.default_rng(seed)
        while True:
            yield windows[random.integers(len(windows), size=batch)]

    def held_out_batches(self, batch: int, limit: int) -> np.ndarray:
        """Up to `limit` batches of evenly spaced windows."""
        windows = sliding_window_view(self.held_out, self.context + 1)
        count = min(limit, math.ceil(len(windows) / (batch * self.context)))
        starts = np.linspace(0, len(windows) - 1, count * batch).astype(np.int64)
        # Each batch spans the whole text, as a training batch does: neighbours would crowd the same experts.
        return windows[starts.reshape(batch, count).T]


def load_corpus(path: Path | None, context: int, held_out_fraction: float) -> Corpus:
    """Read the file at `path`, or Python's help topics, and hold out its end."""
    name, text = ("pydoc_data", _help_topics()) if path is None else (str(path), read_text(path).strip())
    if not text:
        raise InputError(f"{name} is empty")
    data = np.frombuffer(text.encode(), np.uint8)
    needed = math.ceil((context + 1) / held_out_fraction)
    if len(data) < needed:
        raise InputError(
            f"{name} is too short: it has {len(data)} bytes, and model.context {context} "
            f"with training.held_out_fraction {held_out_fraction} needs {needed}"
        )
    split = len(data) - round(len(data) * held_out_fraction)
    return Corpus(name, data[:split], data[split:], context)


def _help_topics() -> str:
    # The topics quote each other at length; a repeated paragraph would leak into the held-out part.
    paragraphs = (paragraph.strip("\n") for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))

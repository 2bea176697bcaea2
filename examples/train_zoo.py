"""Trains a tiny model with mindformers' own Trainer on Ascend, with the ms_ops adapter on.

The data are sequences that count up in steps of 1 to 3, which a model learns quickly.
"""

import argparse
import logging
import os
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
import yaml
from mindspore.mindrecord import FileWriter

import ms_ops.adapters.mindformers

DEFAULT_CONFIG = Path(__file__).resolve().parents[1] / "configs" / "train_zoo.yaml"
FIRST_ORDINARY_TOKEN = 2
MOST_STEPS = 10_000


class SameStart(ms.Callback):
    """MindSpore seeds each shard by itself, so every split would start from another model."""

    def on_train_begin(self, run_context: Any) -> None:
        for weight in run_context.original_args().train_network.optimizer.parameters:
            noise = np.random.default_rng(zlib.crc32(weight.name.encode())).standard_normal(weight.shape)
            weight.set_data(ms.Tensor(1 + 0.1 * noise if weight.ndim == 1 else 0.05 * noise, weight.dtype))


class PrintLoss(ms.Callback):
    def __init__(self, job: dict[str, Any], runner: Any) -> None:
        self._micro_batches, self._runner = micro_batches(job), runner

    def on_train_step_end(self, run_context: Any) -> None:
        state = run_context.original_args()
        step = state.cur_step_num + self._runner.initial_step  # which the Trainer reads from a checkpoint
        loss = state.net_outputs[0].asnumpy().mean() / self._micro_batches
        norm = state.net_outputs[4]  # None if the job does not clip
        clipped = "" if norm is None else f"  gradient norm {norm.asnumpy().mean():.6f}"
        print(f"step {step}  loss {loss:.6f}{clipped}", flush=True)


def micro_batches(job: dict[str, Any]) -> int:
    return job["parallel_config"].get("micro_batch_num", 1) * job["runner_config"].get("gradient_accumulation_steps", 1)


def loads_weights(job: dict[str, Any]) -> bool:
    return bool(job.get("load_checkpoint") or (job.get("checkpoint") or {}).get("load_path"))


def write_sequences(path: Path, count: int, model: dict[str, Any]) -> None:
    random, length, ordinary = np.random.default_rng(0), model["seq_length"], model["vocab_size"] - FIRST_ORDINARY_TOKEN
    writer = FileWriter(str(path))
    columns = ("input_ids", "labels", "loss_mask", "position_ids")
    writer.add_schema({name: {"type": "int32", "shape": [-1]} for name in columns})
    for _ in range(count):
        counted = random.integers(ordinary) + random.integers(1, 4) * np.arange(length + 1)
        tokens = FIRST_ORDINARY_TOKEN + counted % ordinary
        values = tokens[:-1], tokens[1:], np.ones(length), np.arange(length)
        writer.write_raw_data([{name: each.astype(np.int32) for name, each in zip(columns, values, strict=True)}])
    writer.commit()


def completed(job: dict[str, Any], steps: int, folder: Path) -> dict[str, Any]:
    """The job with its tokens, which are written to `folder`."""
    split, runner, dataset = job["parallel_config"], job["runner_config"], job["train_dataset"]
    batch = split["data_parallel"] * micro_batches(job) * runner["batch_size"]
    write_sequences(folder / "tokens.mindrecord", steps * batch, job["model"]["model_config"])
    dataset["data_loader"]["dataset_dir"] = str(folder / "tokens.mindrecord")
    job["parallel"]["dataset_strategy"] = [[split["data_parallel"], 1] for _ in dataset["input_columns"]]
    task = {"type": "CausalLanguageModelDataset", "dataset_config": dataset}
    return job | {"output_dir": str(folder / "output"), "train_dataset_task": task}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=DEFAULT_CONFIG, help="a mindformers job")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--without-adapter", action="store_true", help="run mindformers as it is")
    options = parser.parse_args()
    if not 1 <= options.steps <= MOST_STEPS:
        parser.error(f"--steps must be from 1 to {MOST_STEPS}, got {options.steps}")

    with tempfile.TemporaryDirectory(prefix="train_zoo_") as folder:
        try:
            job = completed(yaml.safe_load(options.config.read_bytes()), options.steps, Path(folder))
        except KeyError as error:
            sys.exit(f"{options.config}: missing key {error}")
        except (OSError, TypeError, yaml.YAMLError) as error:
            sys.exit(f"{options.config} is not a job that can be read: {error}")
        path = Path(folder, "job.yaml")
        path.write_text(yaml.safe_dump(job))
        os.environ["LOCAL_DEFAULT_PATH"] = folder  # mindformers starts a log as it is imported
        logging.disable(logging.INFO)  # of which it writes 500 lines a rank
        from mindformers import MindFormerConfig, Trainer, build_context

        if not options.without_adapter:
            print(*ms_ops.adapters.mindformers.enable(), sep="\n")
        config = MindFormerConfig(str(path))
        build_context(config)
        is_last_rank = int(os.environ.get("RANK_ID", 0)) == int(os.environ.get("MS_WORKER_NUM", 1)) - 1
        callbacks: list[ms.Callback] = [] if loads_weights(job) else [SameStart()]
        if is_last_rank:
            callbacks.append(PrintLoss(job, config.runner_config))
        Trainer(config, callbacks=callbacks).train()


if __name__ == "__main__":
    main()

"""A whole job on 8 simulated cards. `make stress` names this file, and `make test-zoo` does not collect it."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests_st.zoo.jobs import MOE, ONE_CARD_TOLERANCE, RECOMPUTE, ROPE, SHARDED_OPTIMIZER, SHIPPED, job_of, train

GB = 10**9


def resident_in_descendants():
    """An upper bound, since a shared page counts once for each process."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def test_eight_cards_fit_in_16_gb_and_match_one_card(tmp_path):
    split = SHIPPED["parallel_config"] | {"model_parallel": 2, "use_seq_parallel": True}
    job, peak = job_of("Qwen3-MoE", RECOMPUTE, SHARDED_OPTIMIZER, **split), 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(train, tmp_path / "eight", job)
        while not running.done():
            peak = max(peak, resident_in_descendants())
            time.sleep(0.2)
    eight, one = running.result(), train(tmp_path / "one", job_of("Qwen3-MoE"), "--without-adapter")
    print(f"{eight.cards} cards took {peak / GB:.1f} GB at the peak, and are {eight.distance(one):.0e} from one card")
    assert eight.cards == 8 and all(ROPE | MOE <= functions for functions in eight.launched())
    assert eight.distance(one) <= ONE_CARD_TOLERANCE, (eight, one)
    assert 4 * GB < peak < 16 * GB, "less than 4 GB would mean that the ranks were not counted"

"""`python -m tests.simulation FIRST [LAST]` runs a range of seeds, or one seed with its log."""

import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.scenario import simulate

if __name__ == "__main__":
    seeds, failed = range(int(sys.argv[1]), int(sys.argv[-1]) + 1), 0
    level = logging.INFO if len(seeds) == 1 else logging.CRITICAL
    with ProcessPoolExecutor(initializer=partial(logging.basicConfig, level=level)) as pool:
        for seed, result in zip(seeds, pool.map(simulate, seeds), strict=True):
            failed += bool(result.faults)
            if result.faults or len(seeds) == 1:
                print(f"Seed {seed}, history {result.history}:", result.faults[:5] or "passed")
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed.")
    sys.exit(bool(failed))

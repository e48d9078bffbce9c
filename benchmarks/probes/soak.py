"""Whether a long run leaves anything behind."""

import gc
import time
import warnings

from benchmarks import resources
from benchmarks.contenders.job import Job
from benchmarks.probes import Pipeline, Result

SETTLE_SECONDS = 0.3  # threads that were told to stop have this long to go


def _holdings() -> Result:
    gc.collect()
    time.sleep(SETTLE_SECONDS)
    return {"memory": resources.resident_mib(), "threads": resources.threads(), "descriptors": resources.descriptors()}


def growth(job: Job, pipeline: Pipeline, passes: int, abandon: bool) -> Result:
    """What the process gains over `passes` passes, after a tenth as many have filled its pools."""
    warnings.simplefilter("ignore")  # abandoning passes is the point
    epochs = pipeline(job)

    def run(count: int) -> Result:
        for _ in range(count):
            for _ in epochs():
                if abandon:
                    break
        return _holdings()

    before = run(max(1, passes // 10))
    return {name: held - before[name] for name, held in run(passes).items()}

"""How many reads may be under way at once."""

import threading

from xloader.engine.read.spec import ReadQueue
from xloader.runtime.threads import ThreadPool


def test_only_the_first_reads_borrow_memory_and_later_ones_wait_until_it_is_back():
    pool, go = ThreadPool(8), threading.Event()
    queue = ReadQueue(pool, None, 128)
    try:
        with queue.borrowing(128):
            first = [queue.submit([go.wait], 64) for _ in range(5)]
        with queue.borrowing(1 << 20):
            later = queue.submit([go.wait], 64)
        assert [task.blockers for task in first] == [0, 0, 0, 0, 1]
        assert [later in task.dependents for task in first] == [False, True, True, True, False]
    finally:
        go.set()
        pool.stop()

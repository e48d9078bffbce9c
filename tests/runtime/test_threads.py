import threading

from xloader.runtime.threads import ThreadPool, parallel_for


def test_a_task_that_comes_free_late_runs_before_those_submitted_after_it():
    workers, gate, ran = ThreadPool(1), threading.Event(), []
    first = workers.submit(gate.wait)
    tasks = [
        workers.submit(lambda: ran.append("this window"), [first]),
        workers.submit(lambda: ran.append("next window")),
        workers.submit(lambda: ran.append("batch"), [first], urgent=True),
    ]
    gate.set()
    workers.result(workers.submit(lambda: None, tasks, urgent=True))
    workers.stop()
    assert ran == ["batch", "this window", "next window"]


def test_a_thread_that_comes_free_joins_work_that_has_begun():
    workers, has_begun, is_helped, parts = ThreadPool(2), threading.Event(), threading.Event(), []
    is_busy = threading.Event()

    def work(start, stop):
        parts.append((start, stop, threading.get_ident()))
        if start:
            is_helped.set()
        else:
            has_begun.set()
            is_helped.wait(10)

    workers.submit(lambda: (is_busy.set(), has_begun.wait()))
    is_busy.wait()
    workers.result(workers.submit(lambda: parallel_for(work, 8, 1), urgent=True))
    workers.stop()
    assert sorted(row for start, stop, _ in parts for row in range(start, stop)) == list(range(8))
    assert len({thread for _, _, thread in parts}) == 2

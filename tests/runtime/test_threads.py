import threading

from xloader.runtime.threads import ThreadPool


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

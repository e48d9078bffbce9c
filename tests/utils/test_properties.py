import multiprocessing
import threading

from xloader.utils.properties import cached_property


class Slow:
    def __init__(self, wait):
        self.wait = wait

    @cached_property
    def value(self):
        return [self.wait()]


def test_a_value_is_made_once():
    slow = Slow(int)
    assert slow.value is slow.value


def test_a_child_that_is_forked_while_a_value_is_made_can_make_its_own():
    meeting = threading.Barrier(2)
    thread = threading.Thread(target=lambda: Slow(lambda: (meeting.wait(), meeting.wait())).value)
    thread.start()
    meeting.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Slow(int).value)
    child.start()
    meeting.wait()
    thread.join()
    child.join(20)
    child.kill()
    assert child.exitcode == 0

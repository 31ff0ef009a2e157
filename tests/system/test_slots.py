import threading

from pipeline.system.jobs import Slots

LONG = 30  # seconds, for what must happen
BRIEF = 0.1  # for what must not


def start_job(slots, **request):
    """Returns the event that is set once it has a slot, which it gives back at once."""
    served = threading.Event()

    def job():
        with slots.take(**request):
            served.set()

    threading.Thread(target=job, daemon=True).start()
    return served


def test_jobs_that_fit_run_together():
    slots = Slots(8, memory=lambda: 100)
    with slots.take(needs=40):
        assert start_job(slots, needs=60).wait(LONG)


def test_a_job_that_does_not_fit_waits_its_turn():
    slots = Slots(8, memory=lambda: 100)
    with slots.take(needs=40), slots.take(needs=40):
        third = start_job(slots, needs=40)
        assert not third.wait(BRIEF)
    assert third.wait(LONG)


def test_a_job_too_large_for_the_machine_runs_alone():
    slots = Slots(8, memory=lambda: 100)
    with slots.take(needs=500):
        small = start_job(slots, needs=1)
        assert not small.wait(BRIEF)
    assert small.wait(LONG)


def test_no_more_run_than_there_are_slots():
    slots = Slots(2, memory=lambda: 100)
    with slots.take(), slots.take():
        third = start_job(slots)
        assert not third.wait(BRIEF)
    assert third.wait(LONG)

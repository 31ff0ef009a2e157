from pipeline.device.outcome import Outcome, Timing
from pipeline.model.op import Candidate
from pipeline.tune import tuner


def outcomes(*samples):
    """One for each tuple of samples, all of one workload."""
    return [Outcome(Candidate({}, {"I": i}), "ok", timings=(Timing(own),)) for i, own in enumerate(samples)]


def winner(*samples):
    return tuner.fastest(outcomes(*samples), workload=0).candidate.params["I"]


def test_the_fastest_wins():
    assert winner((2.0,), (1.0,), (1.5,)) == 1


def test_a_tie_goes_to_the_first():
    assert winner((1.004,), (1.0,)) == 0


def test_noise_widens_a_tie():
    assert winner((0.93, 1.03, 1.13), (1.0,)) == 0


def test_but_one_wild_sample_does_not_make_one():
    assert winner((1.1, 1.1, 100.0), (1.0,)) == 1


def test_the_default_is_a_finalist_however_slow():
    passed = outcomes((9.0,), (8.0,), (1.0,), (2.0,), (3.0,), (4.0,))
    assert [candidate.params["I"] for candidate in tuner.finalists(passed)] == [0, 2, 3, 4, 5]

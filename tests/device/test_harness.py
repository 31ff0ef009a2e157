from unittest.mock import Mock

from pipeline.device.harness import Harness


def test_a_bad_cluster_size_is_a_refused_launch_that_keeps_the_worker():
    failure = Harness(Mock()).explain(912, "invalid cluster size")
    assert (failure.status, failure.sticky) == ("refused", False)

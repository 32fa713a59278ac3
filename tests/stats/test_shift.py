from hango_eval.stats.shift import ShiftTest


def test_a_task_is_tested_on_its_own_variance_if_no_other_has_any():
    test = ShiftTest([([1.0], [1.0])] * 200, tests=4, least_deviation=0.05)
    assert test.is_significant(([1.0, 1.1, 1.0], [5.0, 5.1, 5.0]))
    assert not test.is_significant(([1.0, 1.1, 1.0], [1.1, 1.0, 1.1]))

import numpy as np
import pytest
import scipy.stats

from tiercel.experiment.verdict import Rate, compared, split_check, users_needed


def arm(rng, users, lift=1.0):
    """Users differ much, both in how many lists they see and in how often they choose one."""
    lists = rng.geometric(0.1, users)
    return Rate.of(rng.binomial(lists, np.minimum(lift * rng.beta(0.6, 2.4, users), 1)), lists)


def test_equal_arms_differ_in_one_test_of_twenty():
    rng = np.random.default_rng(0)
    verdicts = [compared(arm(rng, 900), arm(rng, 300))["verdict"] for _ in range(2000)]
    assert 0.035 < 1 - verdicts.count("unclear") / 2000 < 0.07


def test_with_one_list_a_user_it_is_welchs_test():
    first, second = (1.0 * (np.random.default_rng(n).random(n) < 0.3) for n in (200, 90))
    low, high = compared(*(Rate.of(own, np.ones(len(own))) for own in (first, second)))["interval"]
    for bound in (low, high):
        assert scipy.stats.ttest_ind(second - bound, first, equal_var=False).pvalue == pytest.approx(0.05)


def test_the_users_that_it_asks_for_show_the_difference_four_times_in_five():
    rng = np.random.default_rng(1)
    control, challenger = arm(rng, 200_000), arm(rng, 200_000, 1.15)
    small = [Rate(own.value, own.variance * 1000, 200) for own in (control, challenger)]
    users = 200 + users_needed(*small) // 2
    assert (
        0.72
        < np.mean([compared(arm(rng, users), arm(rng, users, 1.15))["verdict"] == "better" for _ in range(400)])
        < 0.88
    )


def test_a_split_that_is_not_as_set_is_noticed():
    assert split_check(905, 95, 0.1)["as_set"] and not split_check(950, 50, 0.1)["as_set"]

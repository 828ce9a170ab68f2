"""The looks of the sequential test: after how many pairs it looks, and how strict each look is.

Each look may call a finalist `improved` by chance. The chances of all looks, in all tests that a
study ever makes, add up to no more than `FALSE_WIN_CHANCE`. That holds however the looks depend on
each other, and whenever the test ends.
"""

from typing import NamedTuple

FALSE_WIN_CHANCE = 0.05
FIRST_TEST_SHARE = 0.8
"""The first test's share of that chance. The rest is for a study that is extended."""
FIRST_LOOK_SHARE = 0.6
"""The first look's share of a test's chance. With two pairs, a win needs all that it can get."""

USUAL_LOOKS = (2, 3, 4, 6, 8, 10)
"""The numbers of pairs. From four on, more are added at a time, so that each look gets more."""


class Look(NamedTuple):
    """One look at the pairs so far.

    Attributes:
        pairs: How many pairs of runs it looks at.
        chance: How often it may call a finalist that has no real gain `improved`.
        chance_of_test: The same for all looks of its test together.
        is_last: Whether the test ends here in any case.
    """

    pairs: int
    chance: float
    chance_of_test: float
    is_last: bool


def pair_counts(fewest: int, most: int) -> list[int]:
    """The number of pairs at each look."""
    between = [pairs for pairs in USUAL_LOOKS if fewest < pairs < most]
    return sorted({fewest, *between, most})


def looks_of(fewest: int, most: int, earlier_tests: int) -> list[Look]:
    """The looks of a test that follows so many which did not end in `improved`."""
    chance = _chance_of_test(earlier_tests)
    first, *later = pair_counts(fewest, most)
    if not later:
        return [Look(first, chance, chance, is_last=True)]
    looks = [Look(first, FIRST_LOOK_SHARE * chance, chance, is_last=False)]
    for pairs in later:
        share = (1 - FIRST_LOOK_SHARE) * pairs / sum(later)
        looks.append(Look(pairs, share * chance, chance, is_last=pairs == most))
    return looks


def _chance_of_test(earlier_tests: int) -> float:
    if earlier_tests == 0:
        return FIRST_TEST_SHARE * FALSE_WIN_CHANCE
    # These shares are 1/2, 1/6, 1/12 and so on, which add up to 1.
    share_of_the_rest = 1 / (earlier_tests * (earlier_tests + 1))
    return share_of_the_rest * (1 - FIRST_TEST_SHARE) * FALSE_WIN_CHANCE

"""Which cases of a slow sweep the quick tests run."""

import random
from itertools import combinations


def sample_cases(cases, one_in):
    """The positions of about one case in ``one_in``, or of more if each value is to be met.

    A case is a tuple with one value for each parameter. Every value of every parameter is in some
    chosen case. The further cases bring as many new pairs of values as they can.
    """
    values = [set(enumerate(case)) for case in cases]
    pairs = [set(combinations(enumerate(case), 2)) for case in cases]
    new_values, new_pairs = set().union(*values), set().union(*pairs)
    waiting = random.Random(0).sample(range(len(cases)), len(cases))
    chosen = []
    while new_values or len(chosen) * one_in < len(cases):
        k = max(waiting, key=lambda k: (len(values[k] & new_values), len(pairs[k] & new_pairs)))
        waiting.remove(k)
        chosen.append(k)
        new_values -= values[k]
        new_pairs -= pairs[k]
    return sorted(chosen)

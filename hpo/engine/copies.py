"""Copies of the user's objects that keep state, so that no trial starts where another one ended."""

import collections
import copy
import random
from typing import Any

import numpy as np

_MUTABLE_VALUES = (
    *(np.ndarray, np.random.Generator, np.random.RandomState, random.Random),
    *(set, collections.deque),
)
_DICTS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)


def fresh_copy[T](original: T) -> T:
    """A copy with its own numbers, containers, arrays and random generators.

    Any other object that it holds is shared. A deep copy would fail on an open file, load a mapped
    array, and cut a callback off from the variable or the model that it is meant to change.
    """
    duplicate = copy.copy(original)
    vars(duplicate).update(_copied(vars(original)))
    return duplicate


def _copied(value: Any) -> Any:
    if type(value) is list:
        return [_copied(item) for item in value]
    if type(value) in _DICTS:
        duplicate = copy.copy(value)
        for key, item in value.items():
            duplicate[key] = _copied(item)
        return duplicate
    if type(value) in _MUTABLE_VALUES:
        return copy.deepcopy(value)
    return value

"""The checker finds each kind of fault, wherever in a topic it is."""

import dataclasses
import json

import pytest

from chaos.checker import Truth, check
from rig import Record

CHANGES = [("r", 1, 0), ("c", 2, 0), ("u", 1, 1), ("u", 2, 1), ("u", 1, 2), ("d", 2, 1)]
TRUTH = Truth({1: {"id": 1, "version": 2}}, first_ids=range(1, 2), inserts=1, copies=1)


def topic(changes):
    """Positions rise whatever the changes are, so that only the rows can give a fault away."""
    records = []
    for offset, (op, number, version) in enumerate(changes):
        change = {"op": op, "before": None, "after": None}
        change["before" if op == "d" else "after"] = {"id": number, "version": version}
        key, value = json.dumps({"id": number}), json.dumps(change)
        records.append(
            Record(0, offset, key.encode(), value.encode(), {"cdc.position": f"{offset}"})
        )
    return records


def test_a_sound_topic_passes():
    assert check(topic(CHANGES), TRUTH) == []


# A copy may leave out a row that a change brings, so the first record can go unmissed.
@pytest.mark.parametrize("index", range(1, len(CHANGES)))
def test_a_dropped_record(index):
    assert check(topic(CHANGES[:index] + CHANGES[index + 1 :]), TRUTH)


def test_a_row_that_was_never_copied():
    assert check([], Truth({1: {"id": 1, "version": 0}}, range(1, 2), inserts=0, copies=1))


def test_a_row_of_which_every_record_was_dropped():
    problems = check(topic([change for change in CHANGES if change[1] != 2]), TRUTH)
    assert problems == ["replay has 0 inserts of 1"]


@pytest.mark.parametrize("index", range(len(CHANGES)))
def test_a_doubled_record(index):
    under_a_new_position = topic(CHANGES[: index + 1] + CHANGES[index:])
    assert check(under_a_new_position, TRUTH)
    is_copy = CHANGES[index][0] == "r"
    assert (check(under_a_new_position, TRUTH, repeats_allowed=True) == []) == is_copy

    as_it_was = [*topic(CHANGES), topic(CHANGES)[index]]
    assert check(as_it_was, TRUTH)[0].startswith("repeat")
    assert check(as_it_was, TRUTH, repeats_allowed=True) == []


@pytest.mark.parametrize(("first", "second"), [(0, 2), (2, 4), (1, 3), (3, 5)])
def test_swapped_changes_of_one_key(first, second):
    changes = list(CHANGES)
    changes[first], changes[second] = changes[second], changes[first]
    assert check(topic(changes), TRUTH)


def test_swapped_records_of_two_keys():
    records = topic(CHANGES)
    records[2], records[3] = records[3], records[2]
    assert check(records, TRUTH)[0].startswith("order")


def test_a_key_that_changes_partition():
    records = topic(CHANGES)
    records[-1] = dataclasses.replace(records[-1], partition=1)
    assert "was on partition 0" in check(records, TRUTH)[0]


def test_a_record_without_a_key():
    truncate = Record(1, 0, None, b'{"op": "t"}', {"cdc.position": "0"})
    [problem] = check([*topic(CHANGES), truncate], TRUTH)
    assert "no key" in problem

"""A program that was written against a release keeps working."""

import interface


def test_no_public_name_has_gone_or_changed_and_new_ones_are_recorded():
    now, recorded = interface.lines(), interface.recorded()
    assert not sorted(recorded - now), "these are promised"
    assert not sorted(now - recorded), "if they are to be public for good, run interface.py"

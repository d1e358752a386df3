"""A few faults in every test run.  `make chaos` runs many."""

import pytest

from chaos.world import World


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_the_guarantees_hold_under_faults(new_server, kafka):
    world = World(new_server(), new_server(), kafka, seed=1)
    assert world.run(faults=12) == []
    assert world.east.transfers() > 0

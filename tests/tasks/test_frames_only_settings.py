"""The backbone's settings count only in a run that reads frames."""

import pytest

from vqa.stores.runs.folders import RunFolder


@pytest.mark.slow
def test_a_run_on_grids_says_that_it_ignores_the_backbone(toy):
    run = RunFolder(toy.train("dsr", "run", epochs=1, controls=False, frozen_stages=0))
    assert "model.frozen_stages: no effect without frames" in run.manifest().notes
    assert "model.frozen_stages" not in run.manifest().changed

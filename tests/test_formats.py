"""Files that format 1 wrote. Never regenerate them: every release must open these very files."""

import pytest
from support import GOLDEN, load_state, pair_set, score, scoring_options, train, train_options

from udbm_plugin.evaluation.scores import read_scores

STORED = GOLDEN / "format_1"


@pytest.mark.parametrize("weights", ["model.safetensors", "models/net_g_6.pth"])
def test_stored_weights_and_lmdbs_give_the_stored_scores(tmp_path, weights):
    options = scoring_options(STORED, STORED / weights, datasets={"test": pair_set("one")}, io_backend="lmdb")
    now, then = (read_scores(run / "scores.json").sets[0].images[0] for run in (score(tmp_path, options), STORED))
    assert now.output == pytest.approx(then.output, abs=1e-3) and now.input == pytest.approx(then.input)


def test_a_stored_state_resumes(data_root, tmp_path):
    run = train(tmp_path, train_options(data_root), f"path:resume_state={STORED}/training_states/6.state")
    assert load_state(run)["optimizers"][0]["state"][0]["step"] == 4

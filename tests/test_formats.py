"""Files that each format wrote. Never regenerate them: every release must open these very files."""

import pytest
from support import GOLDEN, PLAIN, load_state, log_of, pair_set, score, scoring_options, train, train_options

from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.inference.results import Results
from udbm_plugin.networks.checkpoint import read_checkpoint

STORED = GOLDEN / "format_1"


@pytest.mark.parametrize("weights", ["model.safetensors", "models/net_g_6.pth"])
def test_stored_weights_and_lmdbs_give_the_stored_scores(tmp_path, weights):
    options = scoring_options(STORED, STORED / weights, datasets={"test": pair_set("one")}, io_backend="lmdb")
    now, then = (read_scores(run / "scores.json").sets[0].images[0] for run in (score(tmp_path, options), STORED))
    assert now.output == pytest.approx(then.output, abs=1e-3) and now.input == pytest.approx(then.input)


def test_a_stored_state_resumes(data_root, tmp_path):
    run = train(tmp_path, train_options(data_root), f"path:resume_state={STORED}/training_states/6.state")
    assert load_state(run)["optimizers"][0]["state"][0]["step"] == 4


SECOND = GOLDEN / "format_2"
NAF = {"type": "NAFNet", "width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]}


@pytest.mark.parametrize("weights", ["model.safetensors", "models/net_g_6.pth"])
def test_format_2s_weights_and_lmdbs_give_its_scores(tmp_path, weights):
    options = scoring_options(SECOND, SECOND / weights, datasets={"test": pair_set("one")}, io_backend="lmdb")
    now, then = (read_scores(run / "scores.json").sets[0].images[0] for run in (score(tmp_path, options), SECOND))
    assert now.output == pytest.approx(then.output, abs=1e-3) and now.digest == then.digest


def test_format_2s_state_resumes_with_its_history(data_root, tmp_path):
    state = f"path:resume_state={SECOND}/training_states/6.state"
    run = train(tmp_path, train_options(data_root, network_g=NAF), *PLAIN, state)
    assert load_state(run)["optimizers"][0]["state"][0]["step"] == 8
    assert "Changed after iteration 6: train.total_iter: 6 → 8" in log_of(run)


def test_a_stored_list_of_results_still_knows_its_photo():
    (origin,) = Results().origins(SECOND / "restored/0.bmp")
    assert origin["model"] == read_checkpoint(SECOND / "model.safetensors").identity()


THIRD = GOLDEN / "format_3"


@pytest.mark.parametrize("weights", ["model.safetensors", "model.pth"])
def test_format_3s_weights_give_its_scores_at_their_white_level(tmp_path, weights):
    options = scoring_options(THIRD, THIRD / weights, datasets={"test": pair_set("one")})
    now, then = (read_scores(run / "scores.json") for run in (score(tmp_path, options), THIRD))
    assert now.sets[0].images[0].output == pytest.approx(then.sets[0].images[0].output, abs=1e-2)
    assert read_checkpoint(THIRD / weights).spec.white_levels == [4095] and then.notes == ["A note."]

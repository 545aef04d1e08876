from udbm_plugin.cli import main
from udbm_plugin.data.images import read_image


def test_a_shortened_demo_trains_from_an_lmdb_scores_and_draws(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path), "--force_yml", "train:total_iter=4", "train:estimator_iter=2"]) == 0
    output = capsys.readouterr().out
    assert "train.lmdb: built" in output and "overall mean" in output
    assert read_image(tmp_path / "demo.png").shape[1] > 4 * 451

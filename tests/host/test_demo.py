import re

from udbm_plugin.cli import main
from udbm_plugin.data.images import read_image


def test_every_row_of_a_shortened_demo_gains_3_db(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path), "--force_yml", "train:total_iter=50"]) == 0
    output = capsys.readouterr().out
    rows = [line.split() for line in re.findall(r"^[a-z ]+ ((?: +[\d.]+){2,3})$", output, re.MULTILINE)]
    assert len(rows) == 5 and all(float(row[-1]) - float(row[0]) > 3 for row in rows), output
    assert "input.lmdb: built" in output and read_image(tmp_path / "demo.png").shape[1] > 5 * 420

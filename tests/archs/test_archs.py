import pytest
import torch
from official import NAFNet as OfficialNAFNet
from official import Restormer as OfficialRestormer
from reference import SIZES
from support import randomize

from udbm_plugin import Restorer
from udbm_plugin.archs import NAFNet, NAFNetLocal, Restormer, UDBMArch, UncertaintyArch
from udbm_plugin.archs.layers import local_mean

NAF = {"width": 8, "enc_blk_nums": [1, 2], "middle_blk_num": 2, "dec_blk_nums": [2, 1]}
TRANSFORMER = {"dim": 8, "num_blocks": [1, 2, 1, 1], "num_refinement_blocks": 1, "heads": [1, 2, 2, 4]}


@pytest.mark.parametrize(
    ("size", "counts"), [("S", (2_207_411, 4_898_467)), ("M", (4_347_827, 10_910_067)), ("L", (11_505_507, 43_194_339))]
)
def test_the_three_sizes_have_the_released_parameter_counts(size, counts):
    with torch.device("meta"):
        networks = UncertaintyArch(*SIZES[size][0]), UDBMArch(*SIZES[size][1])
    assert tuple(sum(p.numel() for p in network.parameters()) for network in networks) == counts


@pytest.mark.parametrize(
    ("ours", "official", "arguments"),
    [
        (NAFNet, OfficialNAFNet, NAF),
        (Restormer, OfficialRestormer, TRANSFORMER),
        (Restormer, OfficialRestormer, {**TRANSFORMER, "LayerNorm_type": "BiasFree", "bias": True}),
        (Restormer, OfficialRestormer, {**TRANSFORMER, "dual_pixel_task": True, "ffn_expansion_factor": 2}),
    ],
)
def test_official_checkpoints_give_the_official_outputs(ours, official, arguments, tmp_path):
    torch.manual_seed(0)
    theirs, image = randomize(official(**arguments)).eval(), torch.rand(2, 3, 24, 40)
    network = ours(**arguments)
    network.load_state_dict(theirs.state_dict(), strict=True)
    with torch.no_grad():
        expected = theirs(image)
        torch.testing.assert_close(network(image), expected, rtol=0, atol=1e-5)
    torch.save({"params": theirs.state_dict()}, tmp_path / "official.pth")
    restorer = Restorer.load(tmp_path / "official.pth", "cpu", "fp32")
    torch.testing.assert_close(restorer(image), expected.clamp(0, 1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("window", [(4, 5), (3, 50), (1, 1)])
def test_local_pooling_is_a_sliding_mean_with_replicated_edges(window):
    x = torch.rand(1, 10, 9, 12)
    rows, columns = min(window[0], 9), min(window[1], 12)
    valid = torch.nn.functional.avg_pool2d(x, (rows, columns), stride=1)
    expected = torch.nn.functional.pad(
        valid, ((columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2), "replicate"
    )
    torch.testing.assert_close(local_mean(x, window), expected)


@torch.no_grad()
def test_tlc_changes_only_large_images_and_only_in_eval_mode():
    plain, local = randomize(NAFNet(**NAF)), NAFNetLocal(**NAF, train_size=(1, 3, 16, 16))
    local.load_state_dict(plain.state_dict())
    small, large = torch.rand(1, 3, 24, 24), torch.rand(1, 3, 64, 64) * torch.linspace(0, 1, 64)
    torch.testing.assert_close(local(small), plain(small))
    assert (local(large) - plain(large)).abs().max() > 1e-4
    torch.testing.assert_close(local.train()(large), plain(large))


@pytest.mark.parametrize(("pad_edge", "mode"), [(False, "constant"), (True, "replicate")])
def test_an_odd_size_is_padded_as_asked(pad_edge, mode):
    network, x, time = UDBMArch(4, 1, pad_edge=pad_edge), torch.rand(1, 6, 5, 21) - 1, torch.ones(1)
    padded = torch.nn.functional.pad(x, (0, 11, 0, 11), mode)
    torch.testing.assert_close(network(x, time), network(padded, time)[..., :5, :21])


def test_zero_init_starts_blind_to_the_noisy_state():
    network = UDBMArch(4, 1, zero_init=True)
    assert not network.intro.weight[:, :3].any() and network.intro.weight[:, 3:].any()
    assert not network(torch.rand(1, 6, 8, 8), torch.zeros(1)).any()

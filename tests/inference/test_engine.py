"""The engine on kernels, threads and machines other than the usual ones."""

import itertools
import platform
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from reference import Reference
from support import decibels, execute
from torch import nn

from udbm_plugin import Restorer
from udbm_plugin.inference import exact
from udbm_plugin.inference.engine import cores, strips
from udbm_plugin.networks.convert import convert


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    """Its widths run from 8 to 384, so it has both kinds of norm."""
    reference = Reference((8, 1), (24, 1))
    return reference, convert(*reference.save(tmp_path_factory.mktemp("authors")))


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


def images():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(1, 3, 150, 77, generator=generator), torch.randn(1, 3, 150, 77, generator=generator)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("bf16", 50)])
def test_plain_convolutions_may_answer_in_any_layout(oracle, monkeypatch, layout, precision, least):
    """As in bf16 on a T4, where cuDNN's are NCHW. ARM gets the plain ones too."""
    convolve, (image, noise) = exact.conv2d, images()
    monkeypatch.setattr(strips, "STRIP_BYTES", {"cpu": 1})
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    monkeypatch.setattr(exact, "conv2d", lambda *given: convolve(*given).contiguous(memory_format=layout))
    assert decibels(Restorer(oracle[1], "cpu", precision)(image, noise=noise), oracle[0](image, noise)) >= least


@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("bf16", 50)])
def test_a_large_mean_over_the_channels_costs_no_accuracy(tmp_path, precision, least):
    reference, (image, noise) = Reference((8, 1), (16, 1)), images()
    with torch.no_grad():
        reference.denoiser.intro.bias += 30
        for conv in (reference.denoiser.downs[0], reference.denoiser.ending):
            conv.weight -= conv.weight.mean(1, keepdim=True)
    result = Restorer(convert(*reference.save(tmp_path)), "cpu", precision)(image, noise=noise)
    assert decibels(result, reference(image, noise)) >= least


def pretend_cores(monkeypatch, count):
    """A machine with `count` cores to be had, whose clock gains 30 ms at each look."""
    now = SimpleNamespace(seconds=0)

    def clock():
        now.seconds += 0.03
        return now.seconds

    monkeypatch.setattr(cores, "time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(cores, "_seconds_to_be_had", lambda: count * now.seconds)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_busy_core_costs_a_thread_and_changes_no_bit(oracle, monkeypatch, threads, precision, steps):
    threads(3)
    restorer, results, used = Restorer(oracle[1], "cpu", precision), [], []
    for count in (1.1, 2.2, 8):
        pretend_cores(monkeypatch, count)
        results.append(restorer(images()[0], steps, progress=lambda _: used.append(torch.get_num_threads())))
        assert used[-1] == min(3, round(count)) and torch.get_num_threads() == 3
    assert all(torch.equal(*pair) for pair in itertools.pairwise(results))


def test_giving_way_leaves_other_threads_alone(oracle, monkeypatch, threads):
    threads(3)
    pretend_cores(monkeypatch, 1)
    seen = set()

    def look(_):
        other = threading.Thread(target=lambda: seen.add(torch.get_num_threads()))
        other.start()
        other.join()

    Restorer(oracle[1], "cpu")(images()[0], progress=look)
    assert seen == {3}


def test_the_time_to_be_had_includes_our_own():
    before, start = cores._seconds_to_be_had(), cores.time.process_time()
    while cores.time.process_time() < start + 0.05:
        pass
    assert cores._seconds_to_be_had() - before >= 0.05


def test_a_restoration_inside_another_gets_its_own_memory(oracle):
    restorer, (image, other) = Restorer(oracle[1], "cpu"), images()
    expected = restorer(image)
    assert torch.equal(restorer(image, progress=lambda _: restorer(other[..., :20, :20].sigmoid())), expected)


def test_restoring_neither_reads_nor_changes_the_flags_of_cudnn(model_file):
    script = f"""import torch, udbm_plugin
cudnn = torch.backends.cudnn
cudnn.benchmark, cudnn.conv.fp32_precision = True, "ieee"  # after which reading allow_tf32 raises
udbm_plugin.Restorer.load({str(model_file)!r})(torch.rand(3, 9, 9), progress=lambda _: print(cudnn.benchmark))"""
    assert {"True", "False"} & set(execute([sys.executable, "-c", script]).split()) == {"True"}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2)),
        nn.Conv2d(4, 6, 3, padding="valid", bias=False),
        nn.Conv2d(4, 6, 3, 2, 1, groups=2, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(2, 4, 9, 8), (4, 9, 8)])
def test_exact_convolutions_are_torchs_without_tf32(layer, shape, monkeypatch):
    x, asked, original = torch.rand(shape), [], torch._convolution
    expected = layer(x)
    monkeypatch.setattr(torch, "_convolution", lambda *a, **k: asked.append(k["allow_tf32"]) or original(*a, **k))
    with exact.ExactConvolutions():
        torch.testing.assert_close(layer(x), expected)
    assert asked == [False]


def test_compiled_convolutions_stay_exact():
    graphs, layer, x = [], nn.Conv2d(4, 6, 3).requires_grad_(False), torch.rand(1, 4, 9, 8)
    compiled = torch.compile(lambda x: layer(x), backend=lambda graph, _: graphs.append(graph.code) or graph)
    with exact.ExactConvolutions():
        result = compiled(x)
    assert len(graphs) == 1 and "udbm.convolution" in graphs[0]
    torch.testing.assert_close(result, layer(x))


def test_a_callers_autocast_changes_nothing(oracle, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")  # for the calls that a GPU makes
    restorer, (image, _) = Restorer(oracle[1], "cpu", "fp32"), images()
    with torch.autocast("cpu", torch.float16):
        result = restorer(image)
    assert torch.equal(result, restorer(image))

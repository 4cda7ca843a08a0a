import numpy as np

from advbias.nets.resnet import ResNet
from benchmarks.arithmetic import kernel_flop
from benchmarks.harness import measure
from benchmarks.layers import Layer
from benchmarks.sizes import FULL, SMALL


def test_the_full_sizes_name_all_that_the_small_run_tries():
    assert vars(FULL).keys() == vars(SMALL).keys() and vars(FULL.audit).keys() == vars(SMALL.audit).keys()


def test_the_arithmetic_of_a_network_small_enough_to_count():
    """Three 3×3 convolutions on 2×2 maps, from 1, 4 and 4 channels to 4. Five images make 15 pairs."""
    passes = 5 * 4 * (36 + 2 * 144 * (1 + 3))
    stem = min(3 * (5 * 4 * 36 + 15 * 36), 15 * 16 * (1 + 3 * 4))
    block = 2 * min(3 * (5 * 4 * 144 + 15 * 144), 15 * 16 * (4 + 3 * 4))
    net = ResNet(classes=3, width=4, stages=1, blocks=1)
    assert kernel_flop(net, np.zeros((5, 2, 2, 1), "f")) == 2 * (passes + stem + block)


def test_the_sweep_reports_the_same_entries_in_either_layout():
    layers = [Layer("", "depthwise", 4, 3, 3, stride=2).settings()]
    found = measure("ours", "layers", {}, repeats=0, own_process=False, layers=layers, batch=2, seconds=0)
    ((last, first),) = found.answer
    assert (found.answer[..., 0] > 0).all() and last[:, 1:].std() > 1
    np.testing.assert_allclose(last[:, 1:], first[:, 1:], rtol=0, atol=1e-5)

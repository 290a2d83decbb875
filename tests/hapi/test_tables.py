import pytest

import graphc
from graphc import nn, static


def convnet():
    parts = nn.Conv2D(4, 6, 3, groups=2), nn.BatchNorm2D(6), nn.Conv2DTranspose(6, 2, 2, 2, bias_attr=False)
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(8, 3), nn.Tanh())


@pytest.mark.parametrize("mode", [graphc.disable_static, graphc.enable_static])
def test_both_count_and_leave_the_layer_as_it_was(mode, capsys):
    mode()
    net = graphc.jit.to_static(convnet())
    net[1].eval()

    def seven_each(layer, inputs, output):
        layer.total_ops += 7 * output.shape[1]

    assert graphc.summary(net, (None, 4, 5, 5)) == {"total_params": 213, "trainable_params": 201}
    assert "[[1, 4, 5, 5]]   [1, 6, 3, 3]" in capsys.readouterr().out
    assert graphc.flops(net, [1, 4, 5, 5], {nn.Tanh: seven_each}, True) == 54 * (19 + 2) + 72 * 24 + 8 * 10 + 24 + 21
    assert (net.training, net[1].training, net[0]._forward_post_hooks) == (True, False, {})
    assert not static.default_main_program().ops


def test_several_inputs_and_a_recurrent_network():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.rnn = nn.Embedding(5, 2), nn.GRU(2, 1)

        def forward(self, ids, scale):
            return self.rnn(self.table(ids) * scale)

    assert graphc.summary(Net(), [(1, 3), (1,)], ["int64", "float32"])["total_params"] == 10 + 15
    assert (
        graphc.Model(Net(), [static.InputSpec([None, 3], "int64"), static.InputSpec([1])]).summary()["total_params"]
        == 25
    )
    with pytest.raises(ValueError, match="positive"):
        graphc.summary(Net(), (0, 3))

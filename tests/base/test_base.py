import collections
import json
import threading

import numpy as np
import pytest

import graphc
from graphc import base, inference, nn, profiler, reader, static, utils


def test_guards_choose_the_mode_and_restore_it():
    graphc.enable_static()
    with base.dygraph.guard(base.CPUPlace()):
        assert base.dygraph.to_variable(np.ones(2)).numpy().tolist() == [1, 1]
        assert base.dygraph.switch_to_static_graph(base.in_pir_mode)()
        assert base.in_dygraph_mode()
    before = static.default_main_program()
    assert graphc.pir_utils.test_with_pir_api(static.default_main_program)() is not before
    assert base.in_pir_mode() and static.default_main_program() is before


def test_the_flag_for_nans_takes_effect_and_an_unknown_one_changes_nothing():
    with pytest.raises(ValueError, match="FLAGS_nope"):
        graphc.set_flags({"FLAGS_check_nan_inf": True, "FLAGS_nope": 1})
    assert graphc.get_flags("FLAGS_check_nan_inf") == {"FLAGS_check_nan_inf": False}
    graphc.set_flags({"FLAGS_check_nan_inf": 1, "FLAGS_call_stack_level": 2})
    try:
        with pytest.raises(FloatingPointError):
            graphc.zeros([1]) / 0
    finally:
        graphc.set_flags({"FLAGS_check_nan_inf": 0})
    assert graphc.get_flags(["FLAGS_call_stack_level"]) == {"FLAGS_call_stack_level": 2}
    graphc.set_flags(tuning := {"FLAGS_paddle_num_threads": 4, "FLAGS_gpu_memory_limit_mb": 9})
    assert graphc.get_flags(list(tuning)) == tuning


def test_a_gpu_that_is_not_there_can_be_named_but_not_used():
    place = base.core.Place()
    assert static.Executor(place).place == graphc.CPUPlace() != graphc.CUDAPlace(0)
    place.set_place(static.cuda_places([99])[0])
    with pytest.raises(graphc.DeviceError, match="there is no GPU"):
        static.Executor(place)
    graphc.set_cuda_rng_state(graphc.get_cuda_rng_state())
    with pytest.raises(ValueError, match=r"99 states, but \d+ GPUs"):
        graphc.set_cuda_rng_state([0] * 99)


def test_nests_take_a_dict_by_its_sorted_keys():
    pair = collections.namedtuple("pair", "x y")
    first, second = {"b": [1, 2], "a": pair(3, 4)}, {"a": pair(30, 40), "b": [10, 20]}
    assert utils.flatten(first) == [3, 4, 1, 2]
    total = utils.map_structure(lambda x, y: x + y, first, second)
    assert total == {"b": [11, 22], "a": pair(33, 44)} and list(total) == ["b", "a"] and total["a"].y == 44
    utils.assert_same_structure([1, [2]], (1, (2,)), check_types=False)
    with pytest.raises(ValueError, match="differ"):
        utils.assert_same_structure([1, [2]], (1, (2,)))
    with pytest.raises(ValueError, match="4 leaves, but there are 1"):
        utils.pack_sequence_as(first, [0])


def test_utilities(capsys):
    utils.require_version("2.0", "3.3.10")
    with pytest.raises(NotImplementedError, match=r"3\.10"):
        utils.require_version("3.10")
    with pytest.raises(ImportError, match="no_such_thing"):
        utils.try_import("no_such_thing")
    with pytest.warns(FutureWarning, match="since 2.0; use new"):
        assert utils.deprecated("new", "2.0", level=1)(abs)(-1) == 1
    with pytest.raises(ValueError, match="negative"):
        graphc.check_shape([2, -1])
    utils.run_check()
    assert "compiles and runs" in capsys.readouterr().out


def test_readers():
    def numbers():
        return range(7)

    assert list(graphc.batch(numbers, 3)()) == [[0, 1, 2], [3, 4, 5], [6]]
    assert list(graphc.batch(reader.buffered(numbers, 2), 3, drop_last=True)()) == [[0, 1, 2], [3, 4, 5]]
    assert sorted(reader.shuffle(numbers, 4)()) == list(reader.cache(numbers)()) == list(range(7))
    assert list(reader.xmap_readers(str, reader.firstn(reader.chain(numbers, numbers), 9), 3, 2)()) == list("012345601")
    threads = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(reader.buffered(reader.map_readers(lambda n: 1 / (3 - n), numbers), 2)())
    assert threading.active_count() == threads


def test_the_profiler_records_the_steps_that_its_scheduler_picks(tmp_path):
    with profiler.Profiler(scheduler=(1, 3), on_trace_ready=profiler.export_chrome_tracing(tmp_path)) as timer:
        for op in (graphc.exp, graphc.sin, graphc.cos, graphc.log):
            op(graphc.ones([2]))
            timer.step(8)
    (trace,) = tmp_path.iterdir()
    names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert names & {"exp", "sin", "cos", "log"} == {"sin", "cos"}
    assert timer.step_info().endswith(" samples/s") and timer.step_info() == ""


def test_a_predictor_serves_an_export(tmp_path):
    layer, x = nn.Linear(3, 2), np.random.rand(4, 3).astype("float32")
    graphc.jit.save(layer, tmp_path / "m", [static.InputSpec([None, 3], name="image")])
    config = inference.Config(tmp_path / "m.json", tmp_path / "m.pdiparams")
    config.enable_use_gpu(100, 99)
    with pytest.raises(graphc.DeviceError, match="there is no GPU"):
        inference.create_predictor(config)
    config.disable_gpu()
    config.switch_ir_optim(True)
    assert not hasattr(config, "enable_mkldnn_bfloat16")
    predictor = inference.create_predictor(config)
    twin, want = predictor.clone(), layer(graphc.to_tensor(x)).numpy()
    assert predictor.get_input_names() == ["image"]
    predictor.get_input_handle("image").copy_from_cpu(x)
    with pytest.raises(ValueError, match="'image' has no value yet"):
        twin.run()
    assert predictor.run() is True
    np.testing.assert_allclose(twin.run([graphc.to_tensor(x[:1])])[0].numpy(), want[:1], atol=1e-6)
    np.testing.assert_allclose(
        predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu(), want, atol=1e-6
    )
    assert not static.global_scope().local_var_names()
    with pytest.raises(ValueError, match=r"other\.pdiparams"):
        inference.create_predictor(inference.Config(tmp_path / "m.pdmodel", tmp_path / "other.pdiparams"))

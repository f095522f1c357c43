"""Stream order and lifetimes on the simulated GPU. Holding a stream up makes its work late."""

import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import rankwise
from rankwise import Call, ops


def let_wrong_orders_show():
    time.sleep(0.02)


def check_tensors(world, gpu):
    values = ops.range(0.0, 4, 1)
    assert values.location == "gpu" and values.__dlpack_device__() == (2, world.rank)
    world.all_reduce(values)
    assert ops.reverse_v2(values, 0).numpy().tolist() == [6, 4, 2, 0]
    assert np.from_dlpack(values, device="cpu").tolist() == [0, 2, 4, 6]
    assert gpu.flags_in(values.__dlpack__(max_version=(1, 0))) == 0
    assert gpu.flags_in(values.__dlpack__(max_version=(1, 0), dl_device=(1, 0))) == 2  # A copy.
    on_cpu = ops.randperm(9, seed=1, location="cpu")
    assert ops.randperm(9, seed=1).numpy().tolist() == on_cpu.numpy().tolist()
    assert rankwise.DistributedSampler(world, 8, 4).next_batch().indices.location == "gpu"
    with pytest.raises(ValueError, match="the input is on the GPU, but the output on the CPU"):
        world.all_reduce(values, np.zeros(4))


def check_calls_follow_the_current_stream(world, gpu):
    other = gpu.Stream()
    forms = [
        lambda x: world.all_reduce(x),
        lambda x: world.all_reduce(x, stream=other),
        lambda x: world.all_reduce_async(x).wait(),
        lambda x: world.all_reduce_async(x, stream=other.ptr).wait(),
        lambda x: world.batch([Call.all_reduce(x)]),
        lambda x: world.batch_async([Call.all_reduce(x)]).wait(),
    ]
    for kind in (gpu.CupyArray, gpu.ExchangeArray):
        x = kind(5)
        world.all_reduce(x)  # The first call holds up the host.
        for value, form in enumerate(forms):
            rankwise.synchronize(gpu.current.stream)
            gpu.current.stream = stream = gpu.Stream()
            with stream.held_up():
                x.fill(value)
                form(x)
                result = x.start_reading()
                let_wrong_orders_show()
            rankwise.synchronize(stream)
            assert result.tolist() == [2 * value] * 5, (kind, value)
        assert set(x.asked_for) <= {-1}


def check_wait_orders_the_stream_that_is_then_current(world, gpu):
    x, first = gpu.ExchangeArray(5), gpu.current.stream
    with first.held_up():
        x.fill(4)
        work = world.all_reduce_async(x)
        gpu.current.stream = gpu.Stream()
        work.wait()
        result, alive = x.start_reading(), weakref.ref(x)
        del x, work
        let_wrong_orders_show()
        # The first stream does not wait, so its allocator must not get the memory back yet.
        assert alive() is not None and not gpu.current.stream.is_idle()
    rankwise.synchronize(gpu.current.stream)
    world.synchronize()
    assert result.tolist() == [8] * 5 and alive() is None


def check_wait_on_the_same_stream_frees_the_array_at_once(world, gpu):
    x = gpu.ExchangeArray(5)
    alive = weakref.ref(x)
    with gpu.current.stream.held_up():
        work = world.all_reduce_async(x)
        del x
        assert alive() is not None and not work.is_complete()
        work.wait()
        assert alive() is None
    work.synchronize()


def check_another_library_is_told_the_stream(world, gpu):
    x, stream = gpu.Array(5), gpu.Stream()
    world.all_reduce(x)
    world.all_reduce(x, stream=stream)
    rankwise.synchronize(stream)
    assert x.asked_for == [1, stream.ptr]


def check_an_op_follows_its_input_and_its_consumer_follows_it(world, gpu):
    x, producer, consumer, result = (
        gpu.CupyArray(3),
        gpu.current.stream,
        gpu.Stream(),
        gpu.pinned(3),
    )
    with consumer.held_up():
        with producer.held_up():
            x.fill([1, 2, 3])
            capsule = ops.reverse_v2(x, 0).__dlpack__(stream=consumer.ptr, max_version=(1, 0))
            consumer.copy(result.ctypes.data, gpu.address_in(capsule), result.nbytes)
            del capsule  # The simulator aborts if this frees the memory before the copy.
        rankwise.synchronize(producer)
        let_wrong_orders_show()
    rankwise.synchronize(consumer)
    assert result.tolist() == [3, 2, 1]

    with producer.held_up():
        ops.reverse_v2(x, 0).__dlpack__(stream=consumer.ptr)
        let_wrong_orders_show()
        assert not consumer.is_idle()


def check_a_tensor_keeps_its_stream(world, gpu):
    stream = gpu.Stream()
    tensor, alive = world.new_tensor(3, stream=stream), weakref.ref(stream)
    del stream
    assert alive() is not None
    del tensor
    assert alive() is None


def run_all_checks():
    import simulated_arrays as gpu

    checks = [check for name, check in globals().items() if name.startswith("check_")]
    with rankwise.Job() as job:
        for check in checks:
            gpu.current.stream = gpu.Stream()
            check(job.world, gpu)
            rankwise.synchronize(gpu.current.stream)
    os.write(1, f"passed {len(checks)}\n".encode())


def test_streams_and_lifetimes(launch):
    assert launch(run_all_checks, simulated_gpu=True).stdout.splitlines() == ["passed 7"] * 2


def disagree():
    with rankwise.Job() as job:
        job.world.all_reduce(ops.range(0, 3, 1))
        values = ops.range(0, 3 + job.rank, 1)
        job.world.all_reduce(values)
        print("result", values.numpy())


def test_a_mismatch_is_raised_before_its_result_is_seen(launch):
    output = launch(disagree, simulated_gpu=True, check=False).stdout
    assert "rankwise.MismatchError" in output and "\nresult" not in f"\n{output}"
    assert f"test_simulated_gpu.py:{disagree.__code__.co_firstlineno + 4} " in output


def interrupt():
    with rankwise.Job() as job:
        values = ops.range(0, 3, 1)
        job.world.all_reduce(values)
        time.sleep(3600 * job.rank)
        job.world.all_reduce(values)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        values.numpy()


def test_ctrl_c_ends_a_wait_for_the_gpu(launch):
    output = launch(interrupt, simulated_gpu=True, check=False, timeout=60).stdout
    assert "values.numpy()\nKeyboardInterrupt" in output

import os

import pytest

from tiercel.errors import InputError
from tiercel.frameworks import starting
from tiercel.frameworks.starting import check_gpus, choose_framework, claim_gpu
from tiercel.frameworks.tensorflow.workers import HorovodWorkers
from tiercel.frameworks.torch.workers import TorchrunWorkers
from tiercel.frameworks.workers import PeerLost, Workers
from tiercel.hardware import Gpu, visible_handles


def claimed(listed, device="auto", local_rank=1, local_size=2, gpus=4):
    environment, visible = {}, [Gpu(handle) for handle in visible_handles(listed, gpus)]
    claim_gpu(environment, device, Workers(local_rank, local_size, local_rank, local_size), visible, cores=8)
    return environment


def group_of(*claims):
    workers = Workers(0, len(claims))
    workers.gather = lambda own: [own, *(claim and (own[0], claim) for claim in claims[1:])]
    return workers, Gpu("0", uuid=claims[0])


@pytest.mark.parametrize(
    ("listed", "gpu"), [(None, "1"), ("3,2", "2"), ("GPU-a, GPU-b", "GPU-b"), ("3", "3"), ("2,7,1", "2")]
)
def test_a_rank_takes_the_gpu_of_its_local_rank_among_those_visible(listed, gpu):
    assert claimed(listed)["CUDA_VISIBLE_DEVICES"] == gpu


@pytest.mark.parametrize("situation", [{"listed": ""}, {"listed": "-1"}, {"listed": None, "gpus": 0}])
def test_a_missing_gpu_is_an_error_only_when_asked_for(situation):
    assert claimed(**situation)["TF_NUM_INTRAOP_THREADS"] == "4"
    with pytest.raises(InputError, match="no GPU is visible"):
        claimed(**situation, device="gpu")


def test_more_ranks_than_gpus_is_an_error():
    with pytest.raises(InputError, match="3 workers would share 2 GPU"):
        claimed("0,1", local_size=3)


def test_ranks_that_each_see_one_gpu_must_see_different_ones():
    check_gpus(*group_of("GPU-a", "GPU-b"))
    with pytest.raises(InputError, match="2 workers would share 1 GPU"):
        check_gpus(*group_of("GPU-a", "GPU-a"))
    with pytest.raises(InputError, match="Rank 1 cannot use a GPU, while other ranks can"):
        check_gpus(*group_of("GPU-a", None))


def test_a_command_that_searches_on_the_cpu_hides_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert (starting.search_on("cpu"), os.environ["CUDA_VISIBLE_DEVICES"]) == (None, "")


def test_the_cpu_can_be_chosen_beside_a_gpu():
    assert claimed(None, device="cpu")["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize(
    ("absent", "wanted", "launcher", "chosen"),
    [(None, None, None, "tensorflow"), ("tensorflow", None, None, "torch"), (None, None, "torch", "torch")],
)
def test_tensorflow_is_the_default_where_it_can_run(monkeypatch, absent, wanted, launcher, chosen):
    monkeypatch.setattr(starting, "find_spec", lambda name: name != absent)
    assert choose_framework(wanted, launcher) == chosen


def test_a_missing_framework_and_the_wrong_launcher_name_their_remedies(monkeypatch):
    monkeypatch.setattr(starting, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(InputError, match=r"needs onnxscript.*make train FRAMEWORK=torch"):
        choose_framework("torch")
    with pytest.raises(InputError, match="Use `torchrun"):
        choose_framework("torch", launcher="tensorflow")


@pytest.mark.parametrize(
    ("workers", "kind", "lost", "broken"),
    [
        (HorovodWorkers, "UnknownError", "HorovodAllgather: Horovod has been shut down", "ncclAllGather failed: x"),
        (TorchrunWorkers, "DistBackendError", "[gloo/transport/tcp/pair.cc] Connection closed", "NCCL error in: x"),
    ],
)
def test_an_error_of_nccl_is_shown_and_not_taken_for_a_lost_peer(workers, kind, lost, broken):
    error, group = type(kind, (RuntimeError,), {}), workers(1, 2)
    assert isinstance(group.diagnose(error(lost)), PeerLost)
    diagnosis = group.diagnose(error(f"in HorovodAllgather\n{broken}"))
    assert not isinstance(diagnosis, PeerLost)
    assert broken in str(diagnosis)
    assert group.diagnose(ValueError(lost)) is None

import pytest

from tiercel.errors import InputError
from tiercel.frameworks.tensorflow.devices import claim_device
from tiercel.frameworks.workers import Workers


def claimed(listed, device="auto", local_rank=1, local_size=2, cards=4):
    environment = {} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}
    claim_device(environment, device, Workers(local_rank, local_size, local_rank, local_size), cards, cores=8)
    return environment


@pytest.mark.parametrize(("listed", "card"), [(None, "1"), ("3,2", "2"), ("GPU-a, GPU-b", "GPU-b"), ("3", "3")])
def test_a_rank_takes_the_card_of_its_local_rank_among_those_visible(listed, card):
    assert claimed(listed) == {
        "CUDA_VISIBLE_DEVICES": card,
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_GPU_ALLOCATOR": "cuda_malloc_async",
    }


@pytest.mark.parametrize("situation", [{"listed": ""}, {"listed": "-1"}, {"listed": None, "cards": 0}])
def test_a_missing_gpu_is_an_error_only_when_asked_for(situation):
    assert claimed(**situation)["TF_NUM_INTRAOP_THREADS"] == "4"
    with pytest.raises(InputError, match="no GPU is visible"):
        claimed(**situation, device="gpu")


def test_more_ranks_than_cards_is_an_error():
    with pytest.raises(InputError, match="3 workers on this host have 2 GPUs"):
        claimed("0,1", local_size=3)


def test_the_cpu_can_be_chosen_beside_a_gpu():
    assert claimed(None, device="cpu")["CUDA_VISIBLE_DEVICES"] == ""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tiercel.store.ownership import foreign_files
from tiercel.train.tensorboard import write_curves


def test_tensorboard_reads_the_curves(tmp_path):
    epochs = [{"epoch": 1, "loss": 0.5, "valid": 0.75}, {"epoch": 2, "loss": 0.25, "valid": None}]
    write_curves(folder := tmp_path / "tensorboard", {"ranking": {"monitor": "auc", "epochs": epochs}})
    events = EventAccumulator(str(folder)).Reload()
    curves = {
        tag: [(point.step, make_ndarray(point.tensor_proto).item()) for point in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }
    assert curves == {"ranking/loss": [(1, 0.5), (2, 0.25)], "ranking/auc": [(1, 0.75)]}
    assert foreign_files(folder, "tensorboard") == []

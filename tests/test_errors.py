import errno
import os

import pytest

from tiercel.errors import explain


@pytest.mark.parametrize("code", [errno.EIO, errno.EROFS, errno.ESTALE, errno.EACCES])
def test_a_failure_of_the_storage_is_one_message_with_its_file(code):
    message = str(explain(OSError(code, os.strerror(code), "/runs/a/part.parquet")))
    assert "/runs/a/part.parquet" in message
    assert os.strerror(code) in message


def test_a_librarys_words_for_it_are_understood():
    assert "Input/output error" in str(explain(RuntimeError("variables.data; Input/output error [Op:SaveV2]")))
    assert "disk is full" in str(explain(RuntimeError("IO Error: No space left on device")))


def test_a_fault_of_ours_keeps_its_traceback():
    assert explain(FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), "scratch/index")) is None
    assert explain(KeyError("time")) is None

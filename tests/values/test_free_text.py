import os

import numpy as np
import pyarrow as pa
import pytest

from tiercel.errors import InputError
from tiercel.job.schema import Text
from tiercel.values.columns import Column
from tiercel.values.parsing import convert


def test_words_are_lower_case_and_any_script_has_some():
    texts = pa.array(["Crème BRÛLÉE, 2-pack!", None, " ", "緑茶 bags"])
    words = convert(texts, Column("title", "id_list", text=Text()), "items.csv").to_pylist()
    assert words == [["crème", "brûlée", "2", "pack"], None, [], ["緑", "茶", "bags"]]


@pytest.mark.slow
def test_a_pretrained_encoder_gives_the_librarys_own_vectors_by_name_or_from_a_folder(sentence_encoder, tmp_path):
    from sentence_transformers import SentenceTransformer

    model, texts = SentenceTransformer(sentence_encoder), ["a red tent", "", "a moka pot", None, "a red tent"]
    model.save(str(tmp_path / "model"))
    for encoder in (sentence_encoder, str(tmp_path / "model")):
        found = convert(pa.array(texts), Column("title", "vector", text=Text(encoder=encoder)), "items.csv").to_pylist()
        assert found[1] == found[3] == []
        np.testing.assert_allclose(found[::2], model.encode(texts[::2]), atol=1e-5)
    assert "USE_TF" not in os.environ  # It would break Merlin Models, here and in every child process.
    with pytest.raises(InputError, match="Cannot load the text encoder"):
        convert(pa.array(texts), Column("title", "vector", text=Text(encoder=str(tmp_path / "none"))), "items.csv")

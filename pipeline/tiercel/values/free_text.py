"""Free text as a list of words, or as a pretrained sentence encoder's vector."""

import threading
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.list_columns import as_lists
from tiercel.encoding.unicode import composed
from tiercel.errors import InputError
from tiercel.values.arrow import as_mask, keep_elements

MOST_CHARACTERS = 2_000
_REMEMBERED_TEXTS = 100_000
# Scripts that are written without spaces are taken a character at a time.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
_ONE_AT_A_TIME = threading.Lock()


def words_of(text: pa.Array) -> pa.Array:
    """A list of lower-case words for each row."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(composed(_shortened(text))), _UNSPACED, r" \1 ")
    lists = pc.split_pattern_regex(spaced, r"[^\pL\pN\pM]+")
    words = pc.utf8_slice_codeunits(lists.flatten(), 0, 100)
    return keep_elements(lists, words, as_mask(pc.not_equal(words, "")))


def sentence_vectors(text: pa.Array, encoder: str) -> pa.Array:
    """A vector of unit length for each row, or an empty list where there is no text."""
    coded = pc.utf8_trim_whitespace(_shortened(text)).fill_null("").dictionary_encode()
    texts = coded.dictionary.to_pylist()
    with _ONE_AT_A_TIME:
        model, known = _loaded(encoder)
        if len(known) > _REMEMBERED_TEXTS:
            known.clear()
        # Where text is a column of the events, every piece of them repeats it.
        if new := [each for each in texts if each and each not in known]:
            known.update(zip(new, model.encode(new, normalize_embeddings=True, show_progress_bar=False), strict=True))
        vectors = [known.get(each, np.empty(0)) for each in texts]
    distinct = as_lists(np.concatenate(vectors).astype(np.float32), np.array([len(each) for each in vectors]))
    return distinct.take(coded.indices)


def _shortened(text: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(text, 0, MOST_CHARACTERS)


@cache
def _loaded(encoder: str) -> tuple[Any, dict[str, np.ndarray]]:
    """The model, and the vectors that it has given."""
    # Transformers imports TensorFlow too. USE_TF=0 would prevent that, but then Merlin Models cannot be imported.
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        remedy = 'Run `pip install ".[text]"` in the checkout, or remove `encoder` to learn from the words.'
        raise InputError(f"The text encoder {encoder} needs Sentence Transformers. {remedy}") from None
    try:
        return SentenceTransformer(encoder, device="cpu"), {}
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text encoder {encoder}: {str(error).splitlines()[0]:.200} "
            "Name a model on the Hugging Face hub, or a folder as ./FOLDER."
        ) from None

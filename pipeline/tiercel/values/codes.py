"""NVTabular's codes read as the ids that they stand for."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import Parsed, as_mask, decoded, keep_elements

PADDING, UNKNOWN = 0, 2
UNKNOWN_ID = "<unknown>"


@dataclass(frozen=True, eq=False)
class Codebook:
    """A vocabulary of `ids`, in this order, gives every id its code again."""

    ids: pa.Array
    first_code: int
    unknown_id: str | None = UNKNOWN_ID

    def decode(self, codes: pa.Array) -> Parsed:
        """The id of each code, as a dictionary array. Padding and the null code give null."""
        distinct = decoded(codes).cast(pa.int64()).dictionary_encode()
        numbers = distinct.dictionary.to_numpy()
        stray = (numbers < 0) | (numbers >= self.first_code + len(self.ids))
        ids = self.ids.take(pa.array(numbers - self.first_code, mask=stray | (numbers < self.first_code)))
        if self.first_code > UNKNOWN:
            ids = pc.if_else(pa.array(numbers == UNKNOWN), pa.scalar(self.unknown_id, pa.string()), ids)
        named = as_mask(ids.is_valid())
        places = pa.array(named.cumsum() - 1, pa.int32(), mask=~named).take(distinct.indices)
        bad = as_mask(pa.array(stray).take(distinct.indices)) if stray.any() else None
        problem = "is not a code of its Merlin schema. Transform all the data with one fitted workflow"
        return Parsed(pa.DictionaryArray.from_arrays(places, ids.drop_null()), bad, problem)


def without_padding(lists: pa.Array) -> pa.Array:
    """Lists of codes without the zeros that pad them to one length."""
    elements = lists.flatten()
    return keep_elements(lists, elements, ~as_mask(pc.equal(elements, PADDING)))

"""Free text as its number of words."""

import numpy as np
import pyarrow.compute as pc

from models.features.base import FeatureEncoder, NumericFeature


def count_words(texts):
    spaces = pc.count_substring(texts, " ").to_numpy(zero_copy_only=False)
    return np.nan_to_num(spaces + 1.0)


class WordCountEncoder(FeatureEncoder, frozen=True):
    kind: str = "word_count"
    means: dict[str, float]

    @classmethod
    def accepts(cls, column):
        return column.type == "text"

    @classmethod
    def fit(cls, columns, table, rows, options):
        return cls(means={c.name: count_words(table[c.name])[rows].mean() for c in columns})

    def example_row(self):
        return dict.fromkeys(self.means, "some words")

    def numeric_features(self):
        return [NumericFeature(f"{name}.words", name, mean) for name, mean in self.means.items()]

    def encode_numbers(self, batch, warnings):
        counts = [count_words(batch.others[name]) - mean for name, mean in self.means.items()]
        return np.column_stack(counts)

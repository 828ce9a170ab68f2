"""The engine's batches, in the forms that `fit` and `evaluate` take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import tree

from hpo.engine.batches import Batch, Segment

PREFETCHED_BATCHES = 2


class FitData:
    """Hands segments to Keras.

    Args:
        examples: Where rows vary in shape, batches that show along which axes. Keras would go by
            the first two alone, and on TensorFlow refuse any batch that differs in another way.
    """

    def __init__(self, examples: Sequence[Batch] = ()) -> None:
        self._examples = examples if keras.backend.backend() == "tensorflow" else ()

    def for_training(self, segments: Iterable[Segment]) -> Any:
        """The batches of a run, to be read once."""
        batches = _batches_in(segments)
        return self._dataset(lambda: batches) if self._examples else batches

    def for_scoring(self, segments: Sequence[Segment]) -> Any:
        """Validation batches, to be read any number of times."""
        batches = list(_batches_in(segments))
        return self._dataset(lambda: batches, len(batches)) if self._examples else _Listed(batches)

    def _dataset(self, make_batches: Callable[[], Iterable[Batch]], length: int = 0) -> Any:
        import tensorflow as tf

        def spec_of(*leaves: Any) -> Any:
            _, *sizes_by_axis = zip(*(leaf.shape for leaf in leaves), strict=True)
            shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in sizes_by_axis]
            return tf.TensorSpec([None, *shape], leaves[0].dtype)

        # Validation batches may lack the weights that training batches have, or the reverse.
        template = next(iter(make_batches())) if length else self._examples[0]
        signature = tuple(
            tree.map_structure(spec_of, part, *self._parts_at(index))
            for index, part in enumerate(template)
        )
        dataset = tf.data.Dataset.from_generator(
            make_batches, output_signature=tree.lists_to_tuples(signature)
        )
        if length:
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
        return dataset.prefetch(PREFETCHED_BATCHES)

    def _parts_at(self, index: int) -> list[Any]:
        return [example[index] for example in self._examples if index < len(example)]


class _Listed(keras.utils.PyDataset):
    """A list of batches."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        super().__init__()
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        return self._batches[index]


def _batches_in(segments: Iterable[Segment]) -> Iterator[Batch]:
    for segment in segments:
        yield from segment.arrays()

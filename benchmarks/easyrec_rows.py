"""Writes random rows that fit an EasyRec pipeline. It runs in the Python that has EasyRec."""

import os
import random

import pandas as pd
import tensorflow as tf
from easy_rec.python.protos.dataset_pb2 import DatasetConfig
from easy_rec.python.protos.feature_config_pb2 import FeatureConfig
from easy_rec.python.utils import config_util, fg_util

BATCH_SIZE = 128
ROWS = 3 * BATCH_SIZE + 100
"""The last batch is short, so both forms of the replay are used."""
IDS = 300
MOST_TABLE_ROWS = 10_000
LONGEST_LIST = 6
INTEGER_TYPES = (DatasetConfig.INT32, DatasetConfig.INT64)


class Rows:
    """Draws values for the input fields of a pipeline, as the features that read them need."""

    def __init__(self, pipeline):
        self.data = pipeline.data_config
        self.random = random.Random(0)
        self.types = {}
        for field in self.data.input_fields:
            names = [field.input_name]
            if self.data.auto_expand_input_fields:
                names = config_util.auto_expand_names(field.input_name)
            self.types.update(dict.fromkeys(names, field.input_type))
        self.readers = {}
        for feature in config_util.get_compatible_feature_configs(pipeline):
            for position, name in enumerate(feature.input_names):
                self.readers.setdefault(name, []).append((feature, position))

    def row(self):
        # The sequences of a row describe the same events, and so have one length.
        length = self.random.randint(1, LONGEST_LIST)
        return {name: self.value(name, length) for name in self.types}

    def value(self, name, length=1):
        if name in self.data.label_fields:
            return self.label(name)
        readers = self.readers.get(name, [])
        limits = [feature.num_buckets for feature, _ in readers if feature.num_buckets]
        number = self.random.randrange(min([IDS, *limits]))
        if self.types[name] in INTEGER_TYPES:
            return number
        if self.types[name] != DatasetConfig.STRING:
            return round(self.random.random(), 3)
        # A field that one feature reads as an id may be a list or a number to another.
        by_need = sorted(readers, key=lambda each: each[0].feature_type == FeatureConfig.IdFeature)
        return self.text(*by_need[0], length) if by_need else str(number)

    def label(self, name):
        index = list(self.data.label_fields).index(name)
        if index < len(self.data.label_dim) and self.data.label_dim[index] > 1:
            values = [str(self.random.randrange(2)) for _ in range(self.data.label_dim[index])]
            return self.data.label_sep[index].join(values)
        label = self.random.randrange(2)
        return str(label) if self.types[name] == DatasetConfig.STRING else label

    def text(self, feature, position, length):
        kind = feature.feature_type
        if kind == FeatureConfig.RawFeature:
            return self.numbers(feature.separator, feature.raw_input_dim)
        if kind == FeatureConfig.TagFeature:
            if position == 1:
                return self.numbers(feature.separator, length)
            return feature.separator.join(self.weighted_id(feature) for _ in range(length))
        if kind == FeatureConfig.SequenceFeature:
            return feature.separator.join(self.event(feature) for _ in range(length))
        if kind == FeatureConfig.LookupFeature and position == 1:
            pairs = (f"{key}{feature.kv_separator}{self.id(feature)}" for key in range(IDS))
            return feature.separator.join(pairs)
        return self.id(feature)

    def event(self, feature):
        if feature.sub_feature_type == FeatureConfig.RawFeature:
            return self.numbers(feature.seq_multi_sep, feature.raw_input_dim)
        count = 2 if feature.HasField("seq_multi_sep") else 1
        return feature.seq_multi_sep.join(self.id(feature) for _ in range(count))

    def weighted_id(self, feature):
        if feature.HasField("kv_separator"):
            return f"{self.id(feature)}{feature.kv_separator}{self.numbers('', 1)}"
        return self.id(feature)

    def id(self, feature):
        if feature.vocab_list:
            return self.random.choice(feature.vocab_list)
        return str(self.random.randrange(min(feature.num_buckets or IDS, IDS)))

    def numbers(self, separator, count):
        return separator.join(f"{self.random.random():.3f}" for _ in range(count))


def write_csv(path, rows, data):
    lines = [data.separator.join(map(str, row.values())) for row in rows]
    header = [data.separator.join(rows[0])] if data.with_header else []
    path.write_text("".join(f"{line}\n" for line in header + lines))


def write_rtp(path, rows, data):
    """Writes each label in a column of its own, and all features together in the last one."""
    columns = [int(column) for column in data.selected_cols.split(",")]
    lines = []
    for row in rows:
        cells = ["0"] * (max(columns) + 1)
        for index, name in enumerate(data.label_fields):
            cells[columns[index]] = str(row[name])
        features = [str(value) for name, value in row.items() if name not in data.label_fields]
        cells[columns[-1]] = data.separator.join(features)
        lines.append(data.rtp_separator.join(cells))
    path.write_text("".join(f"{line}\n" for line in lines))


def write_tfrecords(path, rows, data):
    def feature(value):
        if isinstance(value, str):
            return tf.train.Feature(bytes_list={"value": [value.encode()]})
        kind = "int64_list" if isinstance(value, int) else "float_list"
        return tf.train.Feature(**{kind: {"value": [value]}})

    with tf.io.TFRecordWriter(str(path), data.data_compression_type) as writer:
        for row in rows:
            features = {name: feature(value) for name, value in row.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def write_parquet(path, rows, data):
    pd.DataFrame(rows).to_parquet(path)


WRITERS = {
    "CSVInput": write_csv,
    "RTPInput": write_rtp,
    "TFRecordInput": write_tfrecords,
    "ParquetInput": write_parquet,
    "ParquetInputV2": write_parquet,
}


def write_sampler_files(sampler, rows, folder):
    """Writes the items, users and edges that a sampler of negatives draws from."""

    def item(number):
        values = [
            number if name == sampler.item_id_field else rows.value(name)
            for name in sampler.attr_fields
        ]
        return f"{number}\t1.0\t{sampler.attr_delimiter.join(map(str, values))}"

    numbers = range(IDS)
    items = ["id:int64\tweight:float\tfeature:string", *map(item, numbers)]
    users = ["id:int64\tweight:float", *(f"{number}\t1.0" for number in numbers)]
    edges = ["src:int64\tdst:int64\tweight:float", *(f"{each}\t{each}\t1.0" for each in numbers)]
    for field in sampler.DESCRIPTOR.fields_by_name:
        if field.endswith("input_path"):
            lines = edges if "edge" in field else users if "user" in field else items
            (folder / field).write_text("".join(f"{line}\n" for line in lines))
            setattr(sampler, field, str(folder / field))
    sampler.num_sample = sampler.num_eval_sample = BATCH_SIZE // 2


def prepare(sample, folder):
    """Writes a short run of a sample into a folder. Gives a reason if that cannot be done."""
    pipeline = config_util.get_configs_from_pipeline_file(str(sample), False)
    data = pipeline.data_config
    input_type = DatasetConfig.InputType.Name(data.input_type)
    if input_type not in WRITERS:
        return f"no rows are generated for {input_type}"
    if pipeline.fg_json_path:
        fg_util.load_fg_json_to_config(pipeline)
        pipeline.ClearField("fg_json_path")
    config_util.auto_expand_share_feature_configs(pipeline)

    for feature in config_util.get_compatible_feature_configs(pipeline):
        for field in ("hash_bucket_size", "num_buckets"):
            if getattr(feature, field) > MOST_TABLE_ROWS:
                setattr(feature, field, MOST_TABLE_ROWS)
    rows = Rows(pipeline)
    for phase in ("train", "eval"):
        WRITERS[input_type](folder / phase, [rows.row() for _ in range(ROWS)], data)
        setattr(pipeline, pipeline.WhichOneof(f"{phase}_path"), os.fspath(folder / phase))
    if data.WhichOneof("sampler") not in (None, "negative_sampler_in_memory"):
        write_sampler_files(getattr(data, data.WhichOneof("sampler")), rows, folder)
    data.batch_size = BATCH_SIZE
    data.ClearField("eval_batch_size")
    data.num_epochs = 1
    pipeline.model_dir = str(folder / "model")
    (folder / "pipeline.config").write_text(str(pipeline))
    return ""

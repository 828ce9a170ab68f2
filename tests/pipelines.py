"""Small EasyRec pipelines, with rows that a model can learn from."""

import random

SIMPLE = """\
train_input_path: "train.csv"
eval_input_path: "eval.csv"
model_dir: "mine"
train_config {
  optimizer_config {
    adam_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.00001 } } }
  }
  num_steps: 1000
}
eval_config { metrics_set { auc {} } }
data_config {
  batch_size: 64
  num_epochs: 1
  label_fields: "clicked"
  input_fields { input_name: "clicked" input_type: INT32 }
  input_fields { input_name: "bought" input_type: INT32 }
  input_fields { input_name: "weight" input_type: FLOAT }
  input_fields { input_name: "user" input_type: STRING }
  input_fields { input_name: "item" input_type: INT32 }
  input_fields { input_name: "price" input_type: FLOAT }
  input_fields { input_name: "tags" input_type: STRING }
  input_fields { input_name: "history" input_type: STRING }
}
feature_config {
  features { input_names: "user" feature_type: IdFeature embedding_dim: 4 hash_bucket_size: 5000 }
  features { input_names: "item" feature_type: IdFeature embedding_dim: 4 num_buckets: 20 }
}
model_config {
  model_class: "DCN"
  feature_groups { group_name: "all" feature_names: ["user", "item"] wide_deep: DEEP }
  dcn {
    deep_tower { input: "all" dnn { hidden_units: [8] dropout_ratio: [0.1] use_bn: false } }
    cross_tower { input: "all" cross_num: 1 }
    final_dnn { hidden_units: [8] use_bn: false }
  }
}
"""

_DATA = SIMPLE[SIMPLE.index("data_config") : SIMPLE.index("feature_config")]

_SMOOTH = 'activation: "tanh"'
"""At the kink of a ReLU, rounding can change a gradient, and two whole runs then drift apart."""

EVERYTHING = f"""\
train_input_path: "train.csv"
eval_input_path: "eval.csv"
model_dir: "mine"
train_config {{
  optimizer_config {{
    adagrad_optimizer {{ learning_rate {{ constant_learning_rate {{ learning_rate: 0.1 }} }} }}
    embedding_learning_rate_multiplier: 3
  }}
  freeze_gradient: "both_embedding"
  gradient_clipping_by_norm: 0.5
}}
{_DATA.replace("batch_size", 'shuffle: false sample_weight: "weight" batch_size')}
data_config {{ label_fields: "bought" }}
feature_config {{
  features {{ input_names: "user" feature_type: IdFeature embedding_dim: 4 hash_bucket_size: 5000 }}
  features {{ input_names: "item" feature_type: IdFeature embedding_dim: 8 num_buckets: 20 }}
  features {{ input_names: "price" feature_type: RawFeature embedding_dim: 4 }}
  features {{
    input_names: "tags" feature_type: TagFeature separator: "|" combiner: "mean"
    embedding_dim: 4 hash_bucket_size: 50
  }}
  features {{
    input_names: ["user", "tags"] feature_name: "both" feature_type: ComboFeature
    embedding_dim: 4 hash_bucket_size: 100
  }}
  features {{
    input_names: "history" feature_type: SequenceFeature separator: "|"
    embedding_dim: 4 hash_bucket_size: 50
  }}
}}
model_config {{
  model_class: "MMoE"
  feature_groups {{
    group_name: "all" wide_deep: DEEP
    feature_names: ["user", "item", "price", "tags", "both"]
    sequence_features {{
      group_name: "past" seq_att_map {{ key: "user" hist_seq: "history" }}
      seq_dnn {{ hidden_units: [8, 1] {_SMOOTH} }}
    }}
  }}
  mmoe {{
    expert_dnn {{ hidden_units: [8] {_SMOOTH} }}
    num_expert: 2
    task_towers {{
      tower_name: "click" label_name: "clicked" dnn {{ hidden_units: [4] {_SMOOTH} }}
      metrics_set {{ gauc {{ uid_field: "user" reduction: "mean_by_sample_num" }} }}
    }}
    task_towers {{
      tower_name: "buy" label_name: "bought" dnn {{ hidden_units: [4] {_SMOOTH} }}
      weight: 0.5
      metrics_set {{ auc {{}} }}
    }}
    l2_regularization: 1e-3
  }}
  embedding_regularization: 1e-4
}}
"""
"""Several tasks and kinds of feature, with nothing random but the first weights."""

TWO_BLOCKS = (
    SIMPLE[: SIMPLE.index("model_config")].replace("0.00001", "0.05")
    + """\
train_config {
  optimizer_config {
    # No weight decay: EasyRec applies it while the forward pass reads, so its own repeats differ.
    momentum_optimizer {
      learning_rate { cosine_decay_learning_rate {
        learning_rate_base: 0.05 total_steps: 32 warmup_steps: 4 warmup_learning_rate: 0.001
      } }
    }
  }
  num_steps: 32
}
data_config { shuffle: false }
export_config { best_exporter_metric: "loss" metric_bigger: false }
model_config {
  model_class: "WideAndDeep"
  feature_groups { group_name: "wide" feature_names: ["user", "item"] wide_deep: WIDE }
  feature_groups { group_name: "deep" feature_names: ["user", "item"] wide_deep: DEEP }
  wide_and_deep { wide_output_dim: 1 dnn { hidden_units: [8] activation: "tanh" } }
}
"""
)


def write_rows(folder):
    """Writes 2,000 rows to train on, which are 31 batches of 64 and a short one, and 1,500 more."""
    rng = random.Random(0)

    def ids(most):
        return "|".join(str(rng.randrange(30)) for _ in range(rng.randint(1, most)))

    def row():
        item = rng.randrange(20)
        clicked = int(rng.random() < (0.85 if item % 2 else 0.15))
        bought = int(clicked and rng.random() < 0.5)
        cells = [clicked, bought, rng.choice([0.5, 2.0]), f"u{rng.randrange(40)}", item]
        return ",".join(map(str, [*cells, round(rng.random(), 2), ids(4), ids(3)])) + "\n"

    for name, count in {"train.csv": 2000, "eval.csv": 1500}.items():
        (folder / name).write_text("".join(row() for _ in range(count)))

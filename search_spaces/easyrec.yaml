# Tunes EasyRec as a command, as a launcher of your own would be. First write its data: python search_spaces/flights.py
# For stock EasyRec, `opt-hpo run search_spaces/easyrec.config` is much faster, and needs no such file.
# `python` must be the one that has EasyRec: put its environment first on PATH, or give its full path here.
config: easyrec.config
train:
  command: [python, -m, easy_rec.python.train_eval, --pipeline_config_path, "{config}", --model_dir, "{trial_dir}/model"]
metric: {name: auc, events: model/eval_val}
trials: 12

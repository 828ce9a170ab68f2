# Paddle's TrainerDesc, tuned for throughput. `python` must be the one that has Paddle.
# First fetch the schema from it: python search_spaces/paddle_trainer.py --schema
config: paddle.config
schema: {proto: data/trainer_desc_pb2.py, message: TrainerDesc}
train:
  command: [python, paddle_trainer.py, "{config}", "{trial_dir}"]
  keep: 0
metric: throughput
trials: 8
search:
  binding_cpu: false    # train_from_dataset has no argument for it
  data_desc.thread_num: 0    # nor for this one: it follows thread_num
  data_desc.batch_size: [32, 128, 512]

# For a trainer on tf.keras's OptimizerV2. `export --format python` gives the optimizer to paste into it.
schema: keras_v2
train:
  keras: digits_keras.py:make
steps: 400
trials: 30

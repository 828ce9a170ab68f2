# TensorFlow's graph optimizer, tuned for the time of a training step. The baseline is an empty RewriterConfig.
schema: rewriter
train:
  keras: digits_keras.py:make
steps: 200
trials: 30

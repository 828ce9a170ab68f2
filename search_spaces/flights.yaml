# The demo: a built-in DeepFM learns which flights arrive late.
config: flights.config
train:
  data: flights.py:load
  label: late
  model: deepfm
metric: loss
trials: 100

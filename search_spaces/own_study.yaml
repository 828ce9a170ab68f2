# The space of own_study.py. It needs no `train`.
steps: 102
search:
  optimizer: [adam, adamw, momentum, adagrad]

# Your Keras model, on the compiled engine. With no config, the schema is Keras 3's and the baseline is Adam at 1e-3.
train:
  keras: digits_keras.py:make
steps: 400
trials: 30

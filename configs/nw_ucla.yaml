# The paper's model and recipe for NW-UCLA. Views 1 and 2 train; view 3 tests.
data:
  path: builtin:nw_ucla  # Downloaded once, verified and cached.
preprocess: {frames: 52, sampling: pick, scaling: axes}
model: {channels: 216, layers: 10}
train:
  epochs: 400
  passes: 5
  batch_size: 16
  optimizer: sgd
  lr: 0.025
  weight_decay: 0.0004
  schedule: steps
  warmup_epochs: 5
  decay_epochs: [110]
  rotation: view

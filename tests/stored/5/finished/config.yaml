# The settings of this Simba run.
out: finished
seed: 0
streams:
- joint
init: null
score: false
checkpoint_seconds: 30.0
tensorboard: false
track: []
data:
  split: null
  test: []
  first_classes: null
  holdout: 0.2
  group: null
  validation: null
  folds: null
  fold: null
  path:
  - data
  layout: null
  persons: null
  columns: null
  labels: null
  between: null
  describe: null
  fps: null
preprocess:
  frames: 6
  sampling: window
  scaling: body
  absent_person: zeros
  facing: true
model:
  kind: simba
  channels: 9
  bottleneck: 1
  mamba_width: 40
  layers: 1
  strided_layers: null
  mamba: true
  gate: false
  options: {}
train:
  epochs: 78
  passes: null
  max_steps: 3
  batch_size: 4
  accumulate: 1
  piece_size: 3
  sync_norms: true
  optimizer: sgd
  lr: 0.02
  weight_decay: 0.2
  decayed: matrices
  sharpness_radius: 0.5
  schedule: cosine
  warmup_epochs: 3
  decay_epochs:
  - 110
  label_smoothing: 0.1
  rotation: tilt
  mirror: auto
  balance: true
  calibration: 0.4
  distort: true
  precision: fp32
cluster:
  launcher: accelerate
  zero_stage: 1
  ranks_per_node: null

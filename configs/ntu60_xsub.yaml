# The paper's model and recipe for NTU RGB+D 60, across subjects. Give data.path.
data: {split: xsub, first_classes: 60}
preprocess: {frames: 64, sampling: window, scaling: none, absent_person: zeros}
model: {channels: 216, layers: 10, gate: true}
train:
  epochs: 90
  passes: 1
  batch_size: 64
  piece_size: 16  # Each has its own norm statistics, so up to four ranks need share none.
  optimizer: sgd
  lr: 0.025
  weight_decay: 0.0001
  schedule: steps
  warmup_epochs: 5
  decay_epochs: [75, 85]
  rotation: tilt

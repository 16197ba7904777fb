# For your own clips, in any unit: a small model that suits a few hundred of them.
# Joints, persons, coordinates and classes come from the data. Give data.path.
preprocess: {frames: 32, sampling: window, scaling: body}
model: {channels: 72, mamba_width: 160, layers: 4}
train:
  epochs: 12
  passes: null  # As many as make 50 steps an epoch.
  batch_size: 16
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.1
  schedule: cosine
  warmup_epochs: 1
  label_smoothing: 0.1
  rotation: tilt

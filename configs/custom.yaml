# For your own clips, in any unit: a small model that suits a few hundred of them.
# Joints, persons, coordinates and classes come from the data. Give data.path.
recipe: tuned
streams: [joint, all]
preprocess: {frames: 16, facing: true}
model: {channels: 72, mamba_width: 40, layers: 2}
train:
  epochs: null  # More for more classes and clips.
  passes: null  # As many as make 50 steps an epoch.
  warmup_epochs: 3
  weight_decay: 0.5
  rotation: tilt
  mirror: auto
  balance: true
  calibration: 0.1
  sharpness_radius: 0  # It doubles the time.

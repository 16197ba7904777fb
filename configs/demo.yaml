# A tiny model on synthetic clips: it shows that everything works, and nothing about accuracy.
base: custom
streams: [joint, bone, joint_motion, bone_motion]
data:
  path: builtin:synthetic
preprocess: {frames: 24}
model: {channels: 36, mamba_width: 80, layers: 2}
train:
  epochs: 20
  passes: 1
  warmup_epochs: 1
  # So short a run learns faster with gentler settings.
  lr: 0.01
  weight_decay: 0.1
  decayed: all
  mirror: false
  distort: false

# A tiny model on synthetic clips: it shows that everything works, and nothing about accuracy.
base: custom
data:
  path: builtin:synthetic
model: {channels: 36, mamba_width: 80, layers: 2}
train: {epochs: 20, passes: 1, warmup_epochs: 1, rotation: tilt}

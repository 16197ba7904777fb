# NW-UCLA on a laptop: a small model, with the whole tuned recipe.
recipe: tuned
data:
  path: builtin:nw_ucla
preprocess: {frames: 24}
model: {channels: 48, mamba_width: 100, layers: 3}
train: {epochs: 150, passes: 1, batch_size: 32, warmup_epochs: 5}

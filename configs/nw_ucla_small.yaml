# NW-UCLA on a laptop: the small model of `custom` with the paper's scaling and rotation.
base: custom
data:
  path: builtin:nw_ucla
preprocess: {scaling: axes}
train: {epochs: 42, passes: 1, warmup_epochs: 5, rotation: view}

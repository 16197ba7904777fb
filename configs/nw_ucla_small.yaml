# NW-UCLA on a laptop: the small model of `custom` with the paper's preprocessing.
base: custom
data:
  path: builtin:nw_ucla
preprocess: {scaling: axes}
train: {epochs: 50, passes: 1, warmup_epochs: 5, rotation: view}

# NW-UCLA on a laptop: the small model of `custom`, with the whole tuned recipe.
base: custom
data:
  path: builtin:nw_ucla
train: {epochs: 50, passes: 1, warmup_epochs: 5, mirror: true}

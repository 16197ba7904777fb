# Shift-GCN, the paper's baseline, with its own learning rate and decay on the paper's schedule.
base: nw_ucla
model: {kind: shift_gcn, channels: 64}
train: {lr: 0.1, weight_decay: 0.0001}

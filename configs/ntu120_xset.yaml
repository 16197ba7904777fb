# NTU RGB+D 120, across setups. Give data.path.
base: ntu120_xsub
data: {split: xset}

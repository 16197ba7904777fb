# NTU RGB+D 60, across cameras. Give data.path.
base: ntu60_xsub
data: {split: xview}

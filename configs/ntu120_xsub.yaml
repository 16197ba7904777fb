# NTU RGB+D 120, across subjects. Give data.path.
base: ntu60_xsub
data: {first_classes: 120}
preprocess: {absent_person: copy}  # As in the files behind published NTU 120 results.

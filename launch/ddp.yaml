# A rank for each GPU or, where there are none, CPU processes. Add --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # train.precision decides.

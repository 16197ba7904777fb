# Data parallel on GPUs or, where there are none, on CPU processes. Add --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # train.precision decides.

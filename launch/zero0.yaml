# DeepSpeed ZeRO stage 0. Add --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
mixed_precision: "no"  # train.precision decides.
deepspeed_config:
  zero_stage: 0
  deepspeed_multinode_launcher: standard  # The default needs ssh.

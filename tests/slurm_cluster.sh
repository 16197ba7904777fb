#!/bin/bash
# A real two-node SLURM cluster with pretend GPUs, on loopback only.
# Run as: unshare --net --mount slurm_cluster.sh DIR
set -euo pipefail
dir=$1
ip link set lo up
ip address add 127.0.0.2/8 dev lo
echo "127.0.0.1 localhost n1 n2 $(hostname)" >"$dir/hosts"
mount --bind "$dir/hosts" /etc/hosts
mount -t tmpfs tmpfs /dev/shm
mkdir "$dir"/{state,n1,n2}
for gpu in 0 1 2 3; do ln -s /dev/null "$dir/gpu$gpu"; done
echo "Name=gpu Type=fake File=$dir/gpu[0-3]" >"$dir/gres.conf"
cat >"$dir/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
GresTypes=gpu
AuthInfo=socket=$dir/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/ctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/ctld.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=32 RealMemory=128000 Gres=gpu:fake:4
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=32 RealMemory=128000 Gres=gpu:fake:4
PartitionName=main Nodes=n1,n2 Default=YES PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
CONF
export SLURM_CONF=$dir/slurm.conf
(umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
munged --force --foreground --socket="$dir/munge.sock" --key-file="$dir/munge.key" \
  --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed" &
until [[ -S $dir/munge.sock ]]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
touch "$dir/started"
wait

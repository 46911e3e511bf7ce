#!/usr/bin/env bash
# A Ray cluster inside one SLURM allocation. NOT RUN UNDER SLURM YET: only with stand-ins for its commands.
# From a prepared project whose params.yaml has `execution: {address: auto}`, with its venv active:
#   sbatch examples/clusters/search.sbatch mnist-rot
# A pre-empted job is queued again. That, or a new one, runs only what the store lacks.
#SBATCH --job-name=symnets
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail
study=${1:?name a study}

# Other users can reach these nodes, so Ray gets a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
export RAY_TMPDIR=/tmp  # a job's own TMPDIR may be too long for Ray's sockets

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=${nodes[0]}:$port
resources=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" --block)
# Some versions of srun do not inherit --cpus-per-task, and would give a node's Ray one CPU.
step=(--nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

srun "${step[@]}" --nodelist="${nodes[0]}" \
    ray start --head --port "$port" --include-dashboard=false "${resources[@]}" &
for node in "${nodes[@]:1}"; do  # each waits for the head by itself
    srun "${step[@]}" --nodelist="$node" ray start --address "$RAY_ADDRESS" "${resources[@]}" &
done

for _ in $(seq 60); do
    ray health-check --address "$RAY_ADDRESS" && break
    sleep 2
done
symnets search "$study"

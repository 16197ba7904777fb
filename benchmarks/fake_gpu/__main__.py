"""Counts a step's launches, traffic and memory, without a GPU.

python -m benchmarks.fake_gpu
"""

from tabulate import tabulate

from benchmarks.fake_gpu.counts import scoring_call, training_step
from benchmarks.shapes import NTU, NW_UCLA

ROWS = {
    "NTU training, batch 64 in one piece": training_step(NTU, batch_size=64),
    "The same in pieces of 16": training_step(NTU, batch_size=64, piece_size=16),
    "One piece of 16": training_step(NTU, batch_size=16),
    "NW-UCLA training, batch 16": training_step(NW_UCLA),
    "The same with AdamW and sharpness-aware steps": training_step(
        NW_UCLA, optimizer="adamw", sharpness_radius=1
    ),
    "NTU scoring, one stream, batch 64": scoring_call(NTU, 64),
}
print(tabulate([{"": name} | row for name, row in ROWS.items()], "keys", "github"))

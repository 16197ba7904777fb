set -e
python - <<'END'
import os, numpy as np
from simba.data.synthetic import animate
for action in ("bow", "wave"):
    os.makedirs(f"clips/{action}")
    for take in range(3):
        np.save(f"clips/{action}/{take}.npy", animate(action, np.random.default_rng(take))[::8])
END
simba prepare clips --layout kinect_v1 --fps 15 --group "\d$" --out data
settings="custom data.path=data streams=joint model.channels=9 model.bottleneck=1 model.layers=1
    preprocess.frames=6 train.batch_size=4 train.max_steps=3 train.optimizer=sgd
    train.decayed=matrices train.sharpness_radius=0.5 train.distort=true train.piece_size=3
    train.calibration=0.4 train.precision=fp32 tensorboard=false score=false"
simba train $settings out=finished
SIMBA_STOP_FILE=data simba train $settings out=stopped
simba export onnx finished --out model.onnx
simba predict finished data --precision fp32 --out scores.csv
rm -r clips ./*/joint/.lock ./*/joint/train.log -f

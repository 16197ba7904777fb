"""The script that `accelerate launch` and `deepspeed` start. It takes `simba train`'s arguments."""

from simba.cli import train

if __name__ == "__main__":
    train()

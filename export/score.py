"""The same as `simba predict`."""

from simba.cli import predict

if __name__ == "__main__":
    predict()

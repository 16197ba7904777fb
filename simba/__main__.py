from simba import cli
from simba.process import run_as_the_program


def main() -> None:
    run_as_the_program(lambda: cli.main(prog_name="simba"))


if __name__ == "__main__":
    main()

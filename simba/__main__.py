from simba.cli import main

main(prog_name="simba")

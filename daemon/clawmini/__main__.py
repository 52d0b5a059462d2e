from clawmini.cli import main

main()

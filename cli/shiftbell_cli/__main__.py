from shiftbell_cli.main import main

main()

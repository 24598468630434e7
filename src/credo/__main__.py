from credo.cli.main import main

main()

from lorakiln.cli.main import main

main()

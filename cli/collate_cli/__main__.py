from collate_cli.main import main

main()

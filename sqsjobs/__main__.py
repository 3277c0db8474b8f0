from sqsjobs.cli import main

main()

from medalike.cli import main

main()

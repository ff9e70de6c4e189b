from levee.cli import main

main()

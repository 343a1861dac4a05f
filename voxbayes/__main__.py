from voxbayes.cli import main

main()

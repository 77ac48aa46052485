from gpumarket.cli.main import main

main()

from shardtool._cli.main import main

main()

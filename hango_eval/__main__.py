from hango_eval.cli import main

main()

"""`python -m shardfmt`."""

from shardfmt.cli import main

main()

"""`python -m estigen`."""

from estigen.commands import main

if __name__ == "__main__":
    main()

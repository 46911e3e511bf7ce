"""`python -m symnets` is the command."""

from symnets.pipeline.cli import main

if __name__ == "__main__":
    main()

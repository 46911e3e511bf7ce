"""What a study is: its plan, its progress, its price and its results."""

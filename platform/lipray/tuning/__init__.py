"""The search for a recipe's best settings: what to try, what came of it, and who won."""

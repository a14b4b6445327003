"""What the engines share: intervals, branch and bound, and the search for a counterexample."""

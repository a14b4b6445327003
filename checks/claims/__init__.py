"""The ledger of the source articles' claims."""

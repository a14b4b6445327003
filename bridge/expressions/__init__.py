"""The one arithmetic language: its tree, parser, printers and translations."""

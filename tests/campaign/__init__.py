"""The soundness campaign: random modules with a planted fault, none of which may be certified.

Run `python -m tests.campaign COUNT [--first SEED] [--public | --messages]` from the checkout.
"""

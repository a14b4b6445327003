"""`python -m bpverify`."""

from bpverify.cli.app import main

main()
